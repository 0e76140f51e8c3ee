package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SecureSite is a set of servers with a certificate of their own.
type SecureSite struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec struct {
		Host     string `json:"host"`
		Replicas int32  `json:"replicas,omitempty"`
	} `json:"spec"`
	Status struct {
		Expires            string             `json:"expires,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// SecureSiteList is a list of them.
type SecureSiteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []SecureSite `json:"items"`
}

func addToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "web.example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &SecureSite{}, &SecureSiteList{})
	metav1.AddToGroupVersion(scheme, version)
}

// DeepCopyObject is what controller-gen would write in a larger project.
func (s *SecureSite) DeepCopyObject() runtime.Object {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions = slices.Clone(s.Status.Conditions)
	return &out
}

// DeepCopyObject copies the list and its items.
func (l *SecureSiteList) DeepCopyObject() runtime.Object {
	out := &SecureSiteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*SecureSite))
	}
	return out
}
