package place

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

const nodeScheme = "node://"

// Nodes read the files of a cluster's nodes. The methods are as those of [Access]; an end of 0 is the file's.
type Nodes interface {
	Stat(ctx context.Context, node, path string) (Entry, error)
	List(ctx context.Context, node, folder string) ([]Entry, error)
	Open(ctx context.Context, node, path string, offset, end int64) (io.ReadCloser, error)
}

// OnNode is the path of a node's file.
func OnNode(node, file string) string { return Join(nodeScheme+node, file) }

// SplitNode gives no node for a path that is not on one.
func SplitNode(address string) (node, file string) {
	rest, onNode := strings.CutPrefix(address, nodeScheme)
	if !onNode {
		return "", address
	}
	node, file, _ = strings.Cut(rest, "/")
	return node, path.Join("/", file)
}

// IsRemote reports whether a path lies in a bucket or on a node.
func IsRemote(path string) bool { return IsBucket(path) || strings.HasPrefix(path, nodeScheme) }

func (a *Access) nodes() Nodes {
	if a == nil || a.Nodes == nil {
		return noNodes{}
	}
	return a.Nodes
}

type noNodes struct{}

func (noNodes) failure(node, file string) error {
	return &fs.PathError{Op: "open", Path: OnNode(node, file), Err: errors.New("a node's files are read through --kubeconfig or --context")}
}

func (n noNodes) Stat(_ context.Context, node, file string) (Entry, error) {
	return Entry{}, n.failure(node, file)
}

func (n noNodes) List(_ context.Context, node, folder string) ([]Entry, error) {
	return nil, n.failure(node, folder)
}

func (n noNodes) Open(_ context.Context, node, file string, _, _ int64) (io.ReadCloser, error) {
	return nil, n.failure(node, file)
}

// Fetch copies a file, up to an end unless that is 0, to a temporary one that has no name. seen is given each piece too.
func (a *Access) Fetch(ctx context.Context, path string, end int64, seen io.Writer) (*scratch.File, error) {
	content, err := a.openRange(ctx, path, 0, end)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	copied, err := scratch.NewFile(os.TempDir())
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(io.MultiWriter(room.Disk{Dir: os.TempDir()}.Writer(copied), seen), content); err != nil {
		return nil, errors.Join(err, copied.Close())
	}
	return copied, nil
}
