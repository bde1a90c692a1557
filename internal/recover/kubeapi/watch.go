package kubeapi

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// staleCheckInterval bounds how long a client shows what has changed, and how often it lists again.
const staleCheckInterval = 10 * time.Second

// watch sends the present state if that is asked for. It sends no changes: after one it expires, which makes a client list again.
func (rd *reading) watch(ctx context.Context) error {
	o := rd.options
	announced := o.SendInitialEvents != nil && *o.SendInitialEvents
	if announced || (o.SendInitialEvents == nil && (o.ResourceVersion == "" || o.ResourceVersion == "0")) {
		if err := rd.warnAhead(ctx, ""); err != nil {
			return err
		}
		err := served.Map(ctx, rd.reader, rd.query, rd.shape.item, func(o served.Object, item []byte) error {
			if o.Err != nil {
				return nil
			}
			return writeEvent(rd.w, "ADDED", rd.shape.alone(o, item))
		})
		if err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	if announced {
		_ = writeEvent(rd.w, "BOOKMARK", mustJSON(metav1.PartialObjectMetadata{
			TypeMeta:   rd.shape.kind,
			ObjectMeta: metav1.ObjectMeta{ResourceVersion: rd.revision(), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}},
		}))
	}
	_ = http.NewResponseController(rd.w).Flush()
	var timeout <-chan time.Time
	if o.TimeoutSeconds != nil && *o.TimeoutSeconds > 0 {
		timeout = time.After(time.Duration(*o.TimeoutSeconds) * time.Second)
	}
	seen := rd.reader.Store.Revision()
	if from, _ := strconv.ParseInt(o.ResourceVersion, 10, 64); from > 0 && !announced {
		seen = from
	}
	for current := true; current; seen, current = rd.unchangedSince(ctx, seen) {
		select {
		case <-ctx.Done():
			return nil
		case <-timeout:
			return nil
		case <-time.After(staleCheckInterval):
		}
	}
	expired := apierrors.NewResourceExpired("these objects may have changed, and etcdrescue serve sends no changes: list them again").Status()
	expired.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	_ = writeEvent(rd.w, "ERROR", mustJSON(expired))
	return nil
}

// unchangedSince reports whether the watched objects are known not to have changed from a revision up to the newest.
func (rd *reading) unchangedSince(ctx context.Context, seen int64) (newest int64, unchanged bool) {
	if !rd.follows {
		return seen, true
	}
	store, err := rd.reader.Store.At(ctx, 0)
	if err != nil || store.Revision() < seen || store.Revision()-seen > etcdstore.MaxWatchRevisions {
		return seen, false
	}
	dirs := store.Layout.Dirs(rd.query.Resource.Resource, rd.query.Namespace)
	unchanged = true
	err = store.History(ctx, etcdstore.Span{}, seen, func(e etcdstore.Event) error {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(e.Key, dir) }) {
			unchanged = false
			return etcdstore.ErrStop
		}
		return nil
	})
	return store.Revision(), unchanged && err == nil
}

func writeEvent(w io.Writer, eventType string, object []byte) error {
	_, err := fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", eventType, object)
	return err
}
