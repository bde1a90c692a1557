package discover

import "os"

// Host is a node's file system.
type Host struct {
	// Root is where its "/" is: "/" on the node itself.
	Root string
	// Files is nil for this machine's.
	Files Files
}

// Files read paths that start with a host's Root.
type Files interface {
	// Stat fails if nothing is there.
	Stat(path string) error
	ReadFile(path string) ([]byte, error)
	// ReadDir gives names, in order.
	ReadDir(path string) ([]string, error)
}

func (h Host) open() *host {
	if h.Files == nil {
		return &host{root: h.Root, files: localFiles{}}
	}
	return &host{root: h.Root, files: h.Files}
}

type localFiles struct{}

func (localFiles) Stat(path string) error {
	_, err := os.Stat(path)
	return err
}

func (localFiles) ReadFile(path string) ([]byte, error) { return os.ReadFile(path) }

func (localFiles) ReadDir(path string) (names []string, _ error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}
