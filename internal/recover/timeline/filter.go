package timeline

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Filter narrows a selection of changes beyond its window, its namespace and its keys. Saved plans and audit records hold it.
type Filter struct {
	// Resources keeps the objects of those types. With keys as well, either will do.
	Resources []registry.Resource `json:"resources,omitempty"`
	// Labels and Fields are selectors, as kubectl takes them. An object may meet them before the change, or after it.
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
	// By keeps the changes of these users and field managers. AuditLogs are the API server's, which name the users.
	By        []string `json:"by,omitempty"`
	AuditLogs []string `json:"auditLogs,omitempty"`
	// Exclude leaves out these keys, each with its content and its cascades, and ExcludeResources these types.
	Exclude          []string            `json:"exclude,omitempty"`
	ExcludeResources []registry.Resource `json:"excludeResources,omitempty"`
}

// Narrows reports whether the filter does more than exclude.
func (f Filter) Narrows() bool {
	return len(f.Resources)+len(f.By)+len(f.AuditLogs) > 0 || f.Labels != "" || f.Fields != ""
}

// ownName selects this tool's own changes.
const ownName = "etcdrescue"

// fit says whether a change meets a part of a filter.
type fit int

const (
	misses fit = iota
	mayFit
	fits
)

// The reasons for which a change is listed, and not selected.
const (
	whyUnknownAuthor  = "its author is unknown"
	whyAmbiguous      = "it may be someone else's"
	whyUnknownContent = "its labels and fields cannot be read"
)

// fit compares the author with some names. logged is set if an audit log was read, so that a name may be a user's.
func (a Author) fit(names []string, logged bool) fit {
	isNamed := func(aliases ...string) bool {
		return slices.ContainsFunc(aliases, func(alias string) bool { return alias != "" && slices.Contains(names, alias) })
	}
	others := slices.DeleteFunc(slices.Clone(a.Users), func(u User) bool { return isNamed(u.String(), u.Name, u.As, u.Manager) })
	switch {
	case len(names) == 0, isNamed(a.Manager), len(a.Users) > 0 && len(others) == 0:
		return fits
	case a.Own != nil && isNamed(ownName, a.Own.Operation):
		return fits
	case a.Own != nil, len(a.Users) > 0 && len(others) == len(a.Users):
		return misses
	case len(a.Users) == 0 && a.Manager != "" && (!logged || slices.Contains(generated.Managers, a.Manager)):
		return misses
	}
	return mayFit
}

func (r *reader) fitOfAuthor(e *Entry) fit {
	found := e.write.fit(r.By, r.Authors.Requests != nil)
	if found == mayFit && e.Ref.Name == "" {
		return misses // no user's request writes a key that is no API object
	}
	return found
}

func (r *reader) fitOfContent(ctx context.Context, stored etcdstore.KeyValue) fit {
	if r.Matches == nil {
		return fits
	}
	switch matches, err := r.Matches(ctx, stored); {
	case err != nil:
		return mayFit
	case matches:
		return fits
	}
	return misses
}

// lists reports whether the filter keeps an entry, and sets its Left if that is in doubt. A cascade goes with its cause.
func (r *reader) lists(e *Entry) bool {
	root := cmp.Or(e.Cause, e)
	author := r.fitOfAuthor(root)
	if r.fitOfAuthor(e) == fits {
		author = fits
	}
	content := max(root.content, e.content)
	switch {
	case author == misses, content == misses, r.excludes(e), r.excludes(root):
		return false
	case author == mayFit && len(root.write.Users) > 0:
		e.Left = whyAmbiguous
	case author == mayFit:
		e.Left = whyUnknownAuthor
	case content == mayFit:
		e.Left = whyUnknownContent
	}
	return true
}

func (r *reader) excludes(e *Entry) bool {
	return r.Filter.excludes(r.store.Layout, e.Key, r.excludedKeys.Has)
}

func (f Filter) excludes(layout registry.Layout, key string, isExcluded func(key string) bool) bool {
	ref, _ := layout.Parse(key)
	inExcluded := ref.Namespace != "" && isExcluded(layout.Key(cluster.NamespaceRef(ref.Namespace)))
	return isExcluded(key) || inExcluded || slices.Contains(f.ExcludeResources, ref.Resource)
}

// mayHold goes by the cluster's clock alone.
func (r *reader) mayHold(e *Entry) bool { return r.after < e.Revision && e.Revision <= r.until }

// inWindow is false if the clock, or the change's own timestamp, shows that it lies outside.
func (r *reader) inWindow(e *Entry) bool {
	isStamped := len(e.write.Users) > 0 || !e.write.second.IsZero()
	return r.mayHold(e) && (!isStamped || !r.misses(e.Moment))
}

// end is the last instant of the window. One that is given in whole seconds includes all of its last second.
func (w Window) end() time.Time {
	if w.Until.Nanosecond() == 0 {
		return w.Until.Add(time.Second - 1)
	}
	return w.Until
}

func (w Window) misses(m past.Moment) bool {
	return (!m.Latest.IsZero() && m.Latest.Before(w.Since)) || (!w.Until.IsZero() && m.Earliest.After(w.end()))
}

func (w Window) surelyHolds(m past.Moment) bool {
	return !m.Earliest.Before(w.Since) && (w.Until.IsZero() || (!m.Latest.IsZero() && !m.Latest.After(w.end())))
}

// widened moves both ends outward. An open end stays open.
func (w Window) widened(by time.Duration) Window {
	if !w.Since.IsZero() {
		w.Since = w.Since.Add(-by)
	}
	if !w.Until.IsZero() {
		w.Until = w.Until.Add(by)
	}
	return w
}
