package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// enter makes a node of [Config.Remote] the machine that is discovered.
func (s *Source) enter(ctx context.Context) (err error) {
	if s.config.Remote != nil {
		s.machine, err = s.config.Remote.Enter(ctx)
	}
	return err
}

func (s *Source) host() discover.Host {
	if s.machine != nil {
		return s.machine.Host()
	}
	return discover.Host{Root: s.config.hostRoot()}
}

// Context is the kubeconfig's, or empty if none leads to the source.
func (s *Source) Context() string {
	if s == nil || s.machine == nil {
		return ""
	}
	return s.config.Remote.Context()
}

// foundOnNode adds the members' WALs, as they lie outside the folders that hold settings.
func (s *Source) foundOnNode(ctx context.Context) []string {
	found := discover.FindPast(s.host())
	if s.machine == nil {
		return found
	}
	_, folder := place.SplitNode(discover.FindWAL(s.host(), s.Node))
	logs := slices.DeleteFunc(s.machine.OnEachNode(folder), func(path string) bool {
		files, err := s.config.Unpack.Access.List(ctx, path)
		if err == nil && len(files) == 0 {
			err = fmt.Errorf("%s has no files; name the member's with --from node://NODE/FOLDER", path)
		}
		if err != nil && ctx.Err() == nil {
			s.noteOnce(s.config.Observer.Warning, "a WAL is not read: "+err.Error())
		}
		return err != nil
	})
	return slices.Concat(logs, found)
}

// LocalCopies gives paths at which files can be read here. With a kubeconfig, one that this machine lacks is looked for on the nodes.
func (s *Source) LocalCopies(ctx context.Context, paths []string) (local []string, _ error) {
	for _, path := range paths {
		elsewhere := []string{path}
		if _, err := os.Stat(path); !place.IsRemote(path) && (s == nil || s.machine == nil || !errors.Is(err, fs.ErrNotExist)) {
			local = append(local, path)
			continue
		} else if !place.IsRemote(path) {
			elsewhere = s.machine.OnEachNode(path)
		}
		for _, address := range elsewhere {
			tell(s.config.Observer.Step, "copying %s", address)
			copied, err := s.config.Unpack.Access.Fetch(ctx, address, 0, io.Discard)
			if err != nil {
				return nil, err
			}
			s.closeLater(copied)
			local = append(local, copied.Path)
		}
	}
	return local, nil
}
