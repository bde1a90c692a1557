package kubeapi

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

// WriteKubeconfig writes a file that only its owner can read. It replaces one that an earlier
// server wrote and nothing else, as any other kubeconfig may be the only key to a cluster.
func (s *Server) WriteKubeconfig(disk durable.FS, path string) error {
	write := durable.Create
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || (info.Size() > 0 && !isOwnKubeconfig(path))) {
		return fmt.Errorf("%s: %w, and is not a kubeconfig that serve wrote", path, fs.ErrExist)
	} else if err == nil {
		write = durable.Write
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := s.kubeconfig()
	if err != nil {
		return err
	}
	return write(disk, path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}, nil)
}

const kubeconfigName = "etcdrescue-serve"

func isOwnKubeconfig(path string) bool {
	config, err := clientcmd.LoadFromFile(path)
	return err == nil && len(config.Clusters) == 1 && len(config.AuthInfos) == 1 &&
		config.Clusters[kubeconfigName] != nil && config.AuthInfos[kubeconfigName] != nil
}

func (s *Server) kubeconfig() ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{kubeconfigName: {Server: s.URL(), CertificateAuthorityData: s.authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{kubeconfigName: {Token: s.token}},
		Contexts:       map[string]*clientcmdapi.Context{kubeconfigName: {Cluster: kubeconfigName, AuthInfo: kubeconfigName}},
		CurrentContext: kubeconfigName,
	})
}
