package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/playloop-io/playloop/reconciler"
	"github.com/playloop-io/playloop/reconciler/gateway"
	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func setup(mgr ctrl.Manager, project *ansible.Project) error {
	role := project.Role("motd").With(ansible.Options{Inputs: sshInputs})
	return reconciler.Register(mgr, newMachine(), role, reconciler.Options{
		// A Secret that appears or is rotated brings a run.
		Triggers: reconciler.Triggers{Tracking: gateway.Tracking{References: true}},
	})
}

// sshInputs reads the Secret through the run's own cluster, which then masks its values and follows it.
func sshInputs(ctx context.Context, req runner.Request) (ansible.Inputs, error) {
	spec := req.Object.(*unstructured.Unstructured).Object["spec"].(map[string]any) // the CRD requires these fields
	c, err := req.Cluster.Client()
	if err != nil {
		return ansible.Inputs{}, err
	}
	var secret corev1.Secret
	if err := c.Get(
		ctx, client.ObjectKey{Namespace: req.Object.GetNamespace(), Name: spec["secretName"].(string)}, &secret,
	); err != nil {
		return ansible.Inputs{}, err
	}
	in := ansible.Inputs{
		Hosts: []ansible.Host{
			{Address: spec["address"].(string), Port: int(spec["port"].(int64)), User: spec["user"].(string)},
		},
		PrivateKey: secret.Data[corev1.SSHAuthPrivateKey],
		KnownHosts: secret.Data["known_hosts"],
	}
	if len(in.PrivateKey) == 0 || len(in.KnownHosts) == 0 {
		return in, fmt.Errorf("the Secret %s needs the keys ssh-privatekey and known_hosts", secret.Name)
	}
	return in, nil
}

func newMachine() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "hosts.example.com/v1", "kind": "Machine"}}
}
