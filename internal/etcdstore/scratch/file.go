// Package scratch makes temporary files that do not outlive a run, however it ends. They may hold Secrets.
//
// A [File] has no name, so the kernel frees it. What must have a name goes in a [Folder], which [Sweep] removes once its run has died.
package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// descriptors is where a process can open its own open files again.
const descriptors = "/proc/self/fd"

// File is a private temporary file. Closing it removes it.
type File struct {
	*os.File
	// Path opens the file again, in this process alone.
	Path string
	// folder is set on a system where the file needs a name.
	folder *Folder
}

// NewFile makes a file on the disk of dir. On a system that cannot open a file without a name, it makes one in a [Folder].
func NewFile(dir string) (*File, error) {
	if !hasDescriptors() {
		return newNamedFile()
	}
	file, err := Linkable(dir)
	if !errors.Is(err, errors.ErrUnsupported) {
		return file, err
	}
	// The name lasts only while the file is empty.
	named, err := os.CreateTemp(dir, "etcdrescue-*.partial")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(named.Name()); err != nil {
		return nil, errors.Join(err, named.Close())
	}
	return byDescriptor(named), nil
}

func hasDescriptors() bool {
	_, err := os.Stat(descriptors)
	return err == nil
}

func byDescriptor(file *os.File) *File {
	return &File{File: file, Path: fmt.Sprintf("%s/%d", descriptors, file.Fd())}
}

func newNamedFile() (*File, error) {
	folder, err := NewFolder("file")
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(folder.Path, "file"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return &File{File: file, Path: file.Name(), folder: folder}, nil
}

// Close removes the file, once nothing else has it open.
func (f *File) Close() error {
	err := f.File.Close()
	if f.folder != nil {
		err = errors.Join(err, f.folder.Close())
	}
	return err
}
