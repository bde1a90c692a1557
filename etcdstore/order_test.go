package etcdstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// awkwardKey shares long prefixes with others, in few folders or none, and may end in zeros or in 0xff.
func awkwardKey(random *rand.Rand) string {
	parts := []string{"/", "/", "/", "\x00", "\xff", "a", "0", ".", "registry", "long-name"}
	key := []string{"/registry/pods/", "/registry/pods", "/registry/events/", "/", "x"}[random.IntN(5)]
	for range random.IntN(6) {
		key += parts[random.IntN(len(parts))]
	}
	return key
}

// A file sorts keys by words, and live etcd is read by pages that end at folders. Both must give plain key order.
func TestWalksEqualASortedMap(t *testing.T) {
	random, etcd := rand.New(rand.NewPCG(7, 0)), etcdtest.Start(t, embedded.Options{})
	model := map[string]string{}
	for round := range 60 {
		puts := map[string]clientv3.Op{}
		for range 100 {
			key := awkwardKey(random)
			model[key] = fmt.Sprint(round)
			puts[key] = clientv3.OpPut(key, model[key])
		}
		_, err := etcd.Client.Txn(t.Context()).Then(slices.Collect(maps.Values(puts))...).Commit()
		propertyCheck(t, err)
	}
	keys := slices.Sorted(maps.Keys(model))
	spans := []etcdstore.Span{{}, etcdstore.Prefix("/registry/"), etcdstore.Prefix("/registry/pods/"), {From: "/registry/events/a"}}
	for range 30 {
		a, b := awkwardKey(random), awkwardKey(random)
		spans = append(spans, etcdstore.Span{From: min(a, b), To: max(a, b)})
	}
	for name, source := range map[string]etcdstore.Source{"live": etcd.Live, "file": etcdtest.Open(t, etcd.Save())} {
		view, err := source.View(t.Context(), 0)
		propertyCheck(t, err)
		for _, span := range spans {
			var got, want []string
			for _, key := range keys {
				if span.Contains(key) {
					want = append(want, key+"="+model[key])
				}
			}
			propertyCheck(t, view.Walk(t.Context(), span, func(kv etcdstore.KeyValue) error {
				got = append(got, kv.Key+"="+string(kv.Value))
				return nil
			}))
			if !slices.Equal(got, want) {
				t.Errorf("%s, %q: %d keys, want %d, or they differ", name, span, len(got), len(want))
			}
		}
	}
}

func TestFileCutShortWhileOpenIsAnError(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/a", []byte(strings.Repeat("value", 10000)))
	path := etcd.Save()
	file := etcdtest.Open(t, path)
	view, err := file.View(t.Context(), 0)
	propertyCheck(t, err)
	propertyCheck(t, os.Truncate(path, 0))
	read := func(kv etcdstore.KeyValue) error { return fmt.Errorf("read %q", kv.Value[:5]) }
	_, getErr := view.Get(t.Context(), "/a")
	for name, err := range map[string]error{
		"Get":     getErr,
		"Verify":  file.Verify(t.Context()),
		"Walk":    view.Walk(t.Context(), etcdstore.Span{}, read),
		"History": view.History(t.Context(), etcdstore.Span{}, 0, func(e etcdstore.Event) error { return read(e.KeyValue) }),
	} {
		if !errors.Is(err, etcdstore.ErrVanished) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFileOverwrittenWhileOpenIsAnError(t *testing.T) {
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/a", []byte("as it was saved"))
	path := etcd.Save()
	content, err := os.ReadFile(path)
	propertyCheck(t, err)
	// A file's time is coarse, and this one is only a moment old.
	propertyCheck(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	file := etcdtest.Open(t, path)
	view, err := file.View(t.Context(), 0)
	propertyCheck(t, err)
	remains, err := etcdstore.Salvage(t.Context(), path)
	propertyCheck(t, err)
	defer func() { propertyCheck(t, remains.Close()) }()

	rebuilt, err := etcdstore.RebuildKine(t.Context(), view)
	propertyCheck(t, err)

	// Moving the file, or putting another in its place, leaves the open one as it was.
	moved := path + ".moved"
	propertyCheck(t, errors.Join(os.Rename(path, moved), os.WriteFile(path, nil, 0o600), os.Chmod(moved, 0o640)))
	propertyCheck(t, file.Verify(t.Context()))

	walkErr := view.Walk(t.Context(), etcdstore.Span{}, func(etcdstore.KeyValue) error {
		propertyCheck(t, os.WriteFile(moved, bytes.ReplaceAll(content, []byte("as it was saved"), []byte("from other file")), 0o600))
		return etcdstore.ErrStop
	})
	_, getErr := view.Get(t.Context(), "/a")
	for name, err := range map[string]error{
		"Walk":    walkErr,
		"Get":     getErr,
		"Verify":  file.Verify(t.Context()),
		"History": view.History(t.Context(), etcdstore.Span{}, 0, func(etcdstore.Event) error { return nil }),
		"rebuild": rebuilt.WriteSnapshot(t.Context(), io.Discard, t.TempDir()),
		"salvage": remains.WriteSnapshot(t.Context(), io.Discard, t.TempDir()),
	} {
		if !errors.Is(err, etcdstore.ErrOverwritten) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestCatchFaultLeavesOtherPanicsAlone(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("a nil dereference was swallowed")
		}
	}()
	var missing *etcdstore.KeyValue
	_ = etcdstore.CatchFault(func() error { return errors.New(missing.Key) })
}

func TestEarlyChecksumGivesTheSameVerdict(t *testing.T) {
	path := etcdtest.Start(t, embedded.Options{}).Save()
	for _, want := range []error{nil, etcdstore.ErrChecksum} {
		file, err := etcdstore.OpenWith(t.Context(), path, etcdstore.OpenOptions{WillVerify: true})
		propertyCheck(t, err)
		if err := errors.Join(file.Verify(t.Context()), file.Close()); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		data, err := os.ReadFile(path)
		propertyCheck(t, err)
		data[len(data)-1]++
		propertyCheck(t, os.WriteFile(path, data, 0o600))
	}
}
