package recover_test

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

// disk is the real file system with faults, which also knows what a power cut would leave:
// a file's content as of its last sync, under the names as of each folder's last sync.
type disk struct {
	durable.OS
	root            string
	faults          *faults
	live, surviving map[string]*inode
}

type inode struct {
	dir    bool
	synced []byte
}

func newDisk(root string, faults *faults) *disk {
	return &disk{root: root, faults: faults, live: map[string]*inode{}, surviving: map[string]*inode{}}
}

func (d *disk) call(name, path string) error {
	if d.faults.next(onDisk, name+" "+filepath.Base(path)) {
		return &os.PathError{Op: name, Path: path, Err: syscall.ENOSPC}
	}
	return nil
}

func (d *disk) OpenFile(path string, flag int) (durable.File, error) {
	if err := d.call("open", path); err != nil {
		return nil, err
	}
	file, err := d.OS.OpenFile(path, flag)
	if err != nil {
		return nil, err
	}
	if d.live[path] == nil {
		d.live[path] = &inode{}
	}
	return &diskFile{File: file, disk: d, path: path}, nil
}

func (d *disk) Mkdir(path string) error {
	err := d.call("mkdir", path)
	if err == nil {
		if err = d.OS.Mkdir(path); err == nil {
			d.live[path] = &inode{dir: true}
		}
	}
	return err
}

func (d *disk) Rename(from, to string) error { return d.rename(from, to, d.OS.Rename) }

func (d *disk) RenameNew(from, to string) error { return d.rename(from, to, d.OS.RenameNew) }

func (d *disk) rename(from, to string, really func(from, to string) error) error {
	err := d.call("rename", to)
	if err == nil {
		if err = really(from, to); err == nil {
			d.live[to] = d.live[from]
			delete(d.live, from)
		}
	}
	return err
}

func (d *disk) Unnamed(dir string) (string, io.Closer, error) {
	if err := d.call("create", dir); err != nil {
		return "", nil, err
	}
	path, release, err := d.OS.Unnamed(dir)
	delete(d.live, path) // an earlier file may have had this descriptor
	return path, release, err
}

func (d *disk) Name(unnamed, path string) error { return d.rename(unnamed, path, d.OS.Name) }

func (d *disk) Link(existing, path string) error {
	err := d.call("link", path)
	if err == nil {
		if err = d.OS.Link(existing, path); err == nil {
			d.live[path] = d.live[existing]
		}
	}
	return err
}

func (d *disk) Remove(path string) error {
	if err := d.call("remove", path); err != nil {
		return err
	}
	delete(d.live, path)
	return d.OS.Remove(path)
}

func (d *disk) SyncDir(dir string) error {
	if err := d.call("syncdir", dir); err != nil {
		return err
	}
	maps.DeleteFunc(d.surviving, func(path string, _ *inode) bool { return filepath.Dir(path) == dir })
	for path, node := range d.live {
		if filepath.Dir(path) == dir {
			d.surviving[path] = node
		}
	}
	return nil
}

func (d *disk) Free(dir string) (int64, error) {
	if err := d.call("statfs", dir); err != nil {
		return 0, err
	}
	return d.OS.Free(dir)
}

// writeSurvivors makes in dir what a power cut would leave of the root's content.
func (d *disk) writeSurvivors(t *testing.T, dir string) {
	t.Helper()
	reachable := map[string]bool{d.root: true}
	for _, path := range slices.Sorted(maps.Keys(d.surviving)) {
		node, to := d.surviving[path], filepath.Join(dir, strings.TrimPrefix(path, d.root))
		if reachable[path] = reachable[filepath.Dir(path)]; !reachable[path] {
			delete(d.surviving, path)
		} else if node.dir {
			must(t, os.Mkdir(to, 0o700))
		} else {
			must(t, os.WriteFile(to, node.synced, 0o600))
		}
	}
}

func (d *disk) cutPower(t *testing.T) {
	t.Helper()
	must(t, os.RemoveAll(d.root))
	must(t, os.Mkdir(d.root, 0o700))
	d.writeSurvivors(t, d.root)
	d.live = maps.Clone(d.surviving)
}

type diskFile struct {
	durable.File
	disk *disk
	path string
}

// Write fails halfway, as on a full disk.
func (f *diskFile) Write(data []byte) (int, error) {
	if err := f.disk.call("write", f.path); err != nil {
		n, _ := f.File.Write(data[:len(data)/2])
		return n, err
	}
	return f.File.Write(data)
}

func (f *diskFile) Truncate(size int64) error {
	if err := f.disk.call("truncate", f.path); err != nil {
		return err
	}
	return f.File.Truncate(size)
}

func (f *diskFile) Sync() (err error) {
	if err = f.disk.call("sync", f.path); err == nil {
		f.disk.live[f.path].synced, err = os.ReadFile(f.path)
	}
	return err
}

func (f *diskFile) Close() error {
	if err := f.File.Close(); err != nil {
		return err
	}
	return f.disk.call("close", f.path)
}
