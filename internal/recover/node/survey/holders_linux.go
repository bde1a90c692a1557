package survey

import (
	"os"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// findHolders notes the processes that use each leftover mount. It reads only links and fdinfo, which the kernel answers without
// asking the mounted file system. Following a link would ask it, and could hang.
// An error here means that the process or its file has gone, or is already one of the report's gaps.
func (s *survey) findHolders(leftovers []leftover) {
	type view struct {
		table  mountTable
		copies map[int]*node.Mount
	}
	views := map[string]view{}
	// A process keeps the files that it opened before it changed its mount namespace, so the kubelet's own mount IDs count in every namespace.
	originals := map[int]*node.Mount{}
	for _, l := range leftovers {
		originals[l.ID] = l.report
	}
	for _, p := range s.processes {
		if p.mountNamespace == "" {
			continue
		}
		v, known := views[p.mountNamespace]
		if !known {
			var err error
			if v.table, err = s.readMountTable(p.PID); err != nil {
				continue
			}
			v.copies = v.table.copies(leftovers)
			views[p.mountNamespace] = v
		}
		uses := func(use string, mountID int) {
			for _, mount := range []*node.Mount{originals[mountID], v.copies[mountID]} {
				if mount != nil && !slices.ContainsFunc(mount.Holders, func(h node.Holder) bool { return h.PID == p.PID }) {
					mount.Holders = append(mount.Holders, node.Holder{Process: p.Process, Use: use})
				}
			}
		}
		for _, use := range []string{"root", "cwd", "exe"} {
			target, _ := os.Readlink(s.procPath(p.PID, use))
			if info := v.table.containing(target); info != nil {
				uses(use, info.ID)
			}
		}
		files, _ := p.proc.FileDescriptorsInfo()
		for _, file := range files {
			if id, err := strconv.Atoi(file.MntID); err == nil {
				uses("fd", id)
			}
		}
	}
}
