package rig

import "path/filepath"

// StartCertManager installs cert-manager's CRDs, and starts its real controllers. Each Certificate owns its Secret.
func (c *Cluster) StartCertManager() {
	c.t.Helper()
	dir := filepath.Join(toolsFolder(c.t), "cert-manager")
	program := searchPath{filepath.Join(dir, "bin")}.find(c.t, "cert-manager")
	c.Kubectl("create", "--filename", filepath.Join(dir, "crds"))
	c.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	newServer(c.t, c.dir, "cert-manager").start(c.t, program, []string{c.Kubeconfig})
}
