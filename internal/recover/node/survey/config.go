package survey

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

// configuredRuntime is the endpoint that the kubelet's configuration names, or "". kubelet is nil if none runs.
// A file that cannot be read is a gap: a runtime that answers at a usual socket may not be the one that has the pods.
func (s *survey) configuredRuntime(kubelet *process, flags kubeletFlags) (endpoint string) {
	for _, file := range s.configFiles(kubelet, flags) {
		var config struct {
			ContainerRuntimeEndpoint string `json:"containerRuntimeEndpoint"`
		}
		content, err := os.ReadFile(file)
		if err != nil {
			s.gap("which runtime the kubelet uses: %v", err)
		} else if yaml.Unmarshal(content, &config) != nil {
			// The parser's error may quote the file.
			s.gap("which runtime the kubelet uses: %s is no kubelet's configuration", file)
		}
		endpoint = cmp.Or(config.ContainerRuntimeEndpoint, endpoint)
	}
	return endpoint
}

// configFiles lists the files in the order in which the kubelet merges them, as this process can reach them.
func (s *survey) configFiles(kubelet *process, flags kubeletFlags) (files []string) {
	if kubelet == nil {
		if usual := path.Join(s.KubeletFolder, "config.yaml"); s.KubeletFolder != "" && s.exists(usual) {
			return []string{s.path(usual)}
		}
		return nil
	}
	if kubelet.Command != "kubelet" {
		return nil // the --config of a program that has a kubelet built in is that program's own
	}
	if flags.config != "" {
		files = append(files, s.asSeenBy(kubelet, flags.config))
	}
	if flags.configDir == "" {
		return files
	}
	// With the slash, a folder that is a link is followed.
	err := filepath.WalkDir(s.asSeenBy(kubelet, flags.configDir)+"/", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(file) == ".conf" {
			files = append(files, file)
		}
		return err
	})
	if err != nil {
		s.gap("which runtime the kubelet uses: %v", err)
	}
	return files
}

// asSeenBy finds a path of a process's, which may be relative, or inside a container.
func (s *survey) asSeenBy(p *process, name string) string {
	if !path.IsAbs(name) {
		return s.procPath(p.PID, "cwd") + "/" + name
	}
	own := s.procPath(p.PID, "root") + name
	if _, err := os.Stat(own); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return s.path(name)
	}
	return own
}
