package etcdstore_test

import (
	"errors"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func TestRetryCompacted(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	for _, c := range []struct {
		compactions, attempts int
		want                  error
	}{{0, 1, nil}, {3, 4, nil}, {100, 4, etcdstore.ErrCompacted}} {
		attempts := 0
		err := etcdstore.RetryCompacted(func() error {
			view, err := etcd.Live.View(t.Context(), 0)
			if attempts++; err == nil && attempts <= c.compactions {
				_, err = etcd.Client.Compact(t.Context(), etcd.Put("key", nil))
			}
			if err == nil {
				_, err = view.Get(t.Context(), "key")
			}
			return err
		})
		if !errors.Is(err, c.want) || attempts != c.attempts {
			t.Errorf("with %d compactions: %v after %d attempts, want %v after %d", c.compactions, err, attempts, c.want, c.attempts)
		}
	}
}
