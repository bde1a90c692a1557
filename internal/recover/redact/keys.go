package redact

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// compactionKey holds the revision that the API servers last compacted to.
const compactionKey = "compact_rev_key"

var (
	// bookkeeping matches the API server's own keys, after the prefix. Their values are read as objects are.
	bookkeeping = regexp.MustCompile(`^/(ranges/(serviceips|secondaryserviceips|servicenodeports)|masterleases/[0-9a-f.:]+|peerserverleases/(kube-)?apiserver-[a-z0-9]+|health)$`)
	revision    = regexp.MustCompile(`^[0-9]{1,19}$`)
	// envelope is the start of an encrypted value, up to the name of its key.
	envelope = regexp.MustCompile(`^k8s:enc:(aescbc|aesgcm|secretbox|kms):v[12]:[\w.+=@/-]{1,253}:`)
)

// event gives the key and the value that stand for a write or a deletion. The value lasts until the next call.
func (r *redactor) event(ctx context.Context, e etcdstore.Event) (key string, value []byte, _ error) {
	r.report.Records++
	r.value = r.value[:0]
	ref, isObject := r.store.Layout.Parse(e.Key)
	key = e.Key
	switch {
	case !r.keepsName(ctx, e, ref, isObject):
		key = r.alias(e.Key)
		if !e.Deleted {
			r.value = appendFill(r.value, 0, roughly(len(e.Value)))
		}
	case e.Deleted:
		r.changes.forget(e.Key)
	case e.Key == compactionKey:
		r.value = append(r.value, revision.Find(e.Value)...)
	default:
		r.value = r.appendValue(ctx, r.value, ref, e.KeyValue)
	}
	return key, r.value, ctx.Err()
}

// keepsName gives the same answer for a key all through the history.
func (r *redactor) keepsName(ctx context.Context, e etcdstore.Event, ref registry.Ref, isObject bool) bool {
	switch {
	case !isObject:
		rest, inCluster := strings.CutPrefix(e.Key, r.store.Layout.Prefixes()[0])
		return e.Key == compactionKey || (inCluster && bookkeeping.MatchString(rest))
	case ref.Resource.Group() != "" || r.store.Layout.Builtin(ref.Resource) || r.named[e.Key]:
		return true
	case e.Deleted || r.aliases[e.Key] != "":
		return false
	}
	// It is either of a kind that is newer than this build, or another program's.
	value, err := r.store.Read(ctx, e.KeyValue)
	r.named[e.Key] = (err == nil && value.Kind != "") || bytes.HasPrefix(e.Value, []byte("k8s"))
	return r.named[e.Key]
}

// alias keeps k3s's bootstrap keys in their folder, as their number is a finding. Their names are hashes of a token.
func (r *redactor) alias(key string) string {
	if r.aliases[key] == "" {
		folder := "/"
		if strings.HasPrefix(key, cluster.BootstrapDir) {
			folder = cluster.BootstrapDir
		}
		r.aliases[key] = fmt.Sprintf("%sredacted-%d", folder, len(r.aliases)+1)
	}
	return r.aliases[key]
}

func (r *redactor) appendValue(ctx context.Context, out []byte, ref registry.Ref, kv etcdstore.KeyValue) []byte {
	size := len(kv.Value)
	if ref.Resource == registry.Secrets {
		size = roughly(size)
	}
	value, err := r.store.Read(ctx, kv)
	if _, locked := errors.AsType[*registry.LockedError](err); locked {
		r.report.Locked++
		// The ciphertext goes too: its key may leak one day.
		start := envelope.Find(kv.Value)
		if start == nil {
			start = []byte("k8s:enc:")
		}
		return appendFill(append(out, start...), 0, roughly(size)-len(start))
	}
	if err == nil {
		err = value.Validate(ref.Resource)
	}
	if err == nil {
		var object []byte
		if object, err = r.appendObject(out, kv.Key, ref, value, size); err == nil {
			return object
		}
	}
	r.report.Unreadable++
	return appendUnreadable(out, kv.Value, size)
}

// appendUnreadable writes a value that fails to decode too, as the same encoding if the old one began as any.
func appendUnreadable(out, old []byte, size int) []byte {
	const cutShort = "k8s\x00\x0a\xff\xff\xff\xff\x07"
	switch {
	case len(old) == 0:
		return out
	case bytes.HasPrefix(old, []byte("k8s")):
		return appendFill(append(out, cutShort...), 0, size-len(cutShort))
	case old[0] == '{':
		return appendFill(append(out, '{'), ' ', size-1)
	}
	return appendFill(out, 0, size)
}

// roughly rounds up, so that a size does not tell how long a password is.
func roughly(size int) int {
	const step = 256
	return (size + step - 1) / step * step
}

func appendFill(out []byte, fill byte, n int) []byte {
	start := len(out)
	out = append(out, make([]byte, max(n, 0))...)
	for i := start; fill != 0 && i < len(out); i++ {
		out[i] = fill
	}
	return out
}
