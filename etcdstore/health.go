package etcdstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// QuickHashLimit is the size of database up to which hashing every member takes a fraction of a second.
const QuickHashLimit = 128 << 20

// Health is the state of a cluster's members.
type Health struct {
	Members []Member
	Comparison
	// TooLarge is set if only the members' revisions were compared, as hashing them would be slow.
	TooLarge bool
	// NotCompared says why the members could not be compared. It is empty if they were, or if there is only one.
	NotCompared string
	// Certificates are the client's, the local member's, the authorities', and those that the members showed.
	Certificates []Certificate
	// Config is how etcd was reached, without the password. Its Local has only the distribution unless it is one of Members.
	Config Config
	// UnlinkedDatabase is the path of the local member's database, if that member answers and the file is gone.
	UnlinkedDatabase string
	// Silence is nil if etcd answers. Members are otherwise those that Folder lists.
	Silence *Silence
	// Folder is that of a member which does not answer, or nil.
	Folder *Folder
}

func (c Config) newHealth() *Health {
	c.Password = ""
	return &Health{Config: c, Certificates: c.readCertificates(append([]string{c.Cert, c.CACert}, c.Local.Certificates...)...)}
}

// IsLocal reports whether a member is the one that runs on this machine, or whose folder was read.
func (h *Health) IsLocal(m Member) bool {
	if h.Folder != nil {
		return m.ID == h.Folder.MemberID
	}
	return m.Name == h.Config.Local.Name
}

// HasMoved reports whether a member is the local one, and expects its peers at none of the URLs at which they look for it.
func (h *Health) HasMoved(m Member) bool {
	expected := h.Config.Local.PeerURLs
	return h.IsLocal(m) && len(expected) > 0 && !slices.ContainsFunc(m.Peers, func(p Port) bool { return slices.Contains(expected, p.URL) })
}

// ProbePeers tries every member's peer ports, and adds the certificates that they show. Each try leaves a line in that member's log.
func (h *Health) ProbePeers(ctx context.Context) {
	h.probePeers(ctx, func(Member) bool { return true })
}

func (h *Health) probePeers(ctx context.Context, wanted func(Member) bool) {
	var running sync.WaitGroup
	var tried []*Port
	for i, m := range h.Members {
		h.Members[i].Peers = slices.Clone(m.Peers) // the roster keeps the original
		for j, peer := range m.Peers {
			if port := &h.Members[i].Peers[j]; peer.State == "" && wanted(m) {
				tried = append(tried, port)
				running.Go(func() { *port = probePort(ctx, h.Config.Via, peer.URL, h.Config.dialTimeout()) })
			}
		}
	}
	running.Wait()
	for _, port := range tried {
		h.addShown(*port)
	}
}

// missingDatabase is "" unless the database's own folder can be seen, and the file is not in it.
func missingDatabase(dataDir string) string {
	path := filepath.Join(dataDir, "member", "snap", "db")
	_, folderErr := os.Stat(filepath.Dir(path))
	if _, err := os.Stat(path); dataDir != "" && folderErr == nil && errors.Is(err, fs.ErrNotExist) {
		return path
	}
	return ""
}

func (h *Health) addShown(port Port) {
	if port.Certificate != nil {
		h.Certificates = append(h.Certificates, *port.Certificate)
	}
}

// Health lists the members and compares their data. A database with more than hashLimit bytes in use is hashed only
// if the members' revisions already show a difference; 0 means no limit. It tries the peer ports of those that seem unwell.
func (l *Live) Health(ctx context.Context, hashLimit int64) (*Health, error) {
	members, err := l.ListMembers(ctx)
	if err != nil {
		return nil, err
	}
	config := l.config
	// The settings may be left over from a member that this cluster does not have.
	if !slices.ContainsFunc(members, func(m Member) bool { return m.Name == config.Local.Name }) {
		config.Local = Local{Distribution: config.Local.Distribution}
	}
	h := config.newHealth()
	h.Members = members
	for _, m := range members {
		if m.Certificate != nil {
			h.Certificates = append(h.Certificates, *m.Certificate)
		}
		if m.State == MemberReachable && h.IsLocal(m) {
			h.UnlinkedDatabase = missingDatabase(config.Local.DataDir)
		}
	}
	h.probePeers(ctx, func(m Member) bool {
		return m.State == MemberDown || m.State == MemberUnknown || m.Leaderless || h.HasMoved(m)
	})
	switch {
	case len(members) == 1:
		return h, nil
	case l.NoQuorum():
		h.NotCompared = "there is no quorum"
		return h, nil
	}
	tooLarge := hashLimit > 0 && slices.ContainsFunc(members, func(m Member) bool { return m.SizeInUse > hashLimit })
	h.Comparison, err = l.compare(ctx, func(c *comparer) error {
		if h.TooLarge = tooLarge && c.Agree(); h.TooLarge {
			return nil
		}
		return c.compareAll(ctx)
	})
	switch {
	case err != nil:
		h.NotCompared = err.Error()
	case len(h.Compared) < 2 && len(h.Missed) > 0:
		h.NotCompared = "only one member can be read from here"
	}
	return h, ctx.Err()
}
