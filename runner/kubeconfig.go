package runner

import (
	"encoding/json"
	"errors"

	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
)

// Kubeconfig returns the content of a kubeconfig file for a subprocess. It
// leads to r.Cluster, with the object's namespace as the default. It holds a
// credential: keep the file private.
func (r Request) Kubeconfig() ([]byte, error) {
	if r.Cluster == nil {
		return nil, errors.New("the request has no Cluster: run it through a reconciler or a gateway")
	}
	config, err := r.Cluster.Config()
	if err != nil {
		return nil, err
	}
	const name = "playloop"
	return json.Marshal(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Contexts: []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{
			Cluster: name, AuthInfo: name, Namespace: r.Object.GetNamespace(),
		}}},
		Clusters: []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{
			Server: config.Host, TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure,
			CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: name, AuthInfo: clientcmdv1.AuthInfo{
			Token: config.BearerToken, TokenFile: config.BearerTokenFile,
			ClientCertificate: config.CertFile, ClientCertificateData: config.CertData,
			ClientKey: config.KeyFile, ClientKeyData: config.KeyData,
			Impersonate: config.Impersonate.UserName, ImpersonateGroups: config.Impersonate.Groups,
		}}},
	})
}
