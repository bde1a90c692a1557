package rig

import (
	"os"
	"path/filepath"
	"slices"
)

// AddHelm puts the Helm that install-tools has built on the PATH of this cluster's shell, with a home folder of its own.
func (c *Cluster) AddHelm() {
	c.t.Helper()
	folder := filepath.Join(toolsFolder(c.t), "helm", "bin")
	if _, err := os.Stat(filepath.Join(folder, "helm")); err != nil {
		c.t.Fatalf("run e2e/install-tools: %v", err)
	}
	c.Path = append(slices.Clone(c.Path), folder)
	home := c.t.TempDir()
	c.Env = append(c.Env, "HELM_CACHE_HOME="+home, "HELM_CONFIG_HOME="+home, "HELM_DATA_HOME="+home)
}
