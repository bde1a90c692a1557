package past_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

var noon = time.Date(2020, 6, 1, 12, 0, 0, 0, time.UTC)

func second(n int) time.Time { return noon.Add(time.Duration(n) * time.Second) }

const leaderKey = "/registry/leases/kube-system/kube-controller-manager"

func lease(renewed time.Time) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","spec":{"holderIdentity":"one","renewTime":%q}}`, renewed.Format("2006-01-02T15:04:05.000000Z07:00"))
}

func createdAt(t time.Time) []byte {
	return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"creationTimestamp":%q}}`, t.Format(time.RFC3339))
}

func TestTheClockBoundsEveryRevision(t *testing.T) {
	t.Parallel()
	w, backups := newWorkload(t, 109, 1, 0), t.TempDir()
	m := w.members[0]
	// written has a revision for each odd second, between two heartbeats.
	written := map[int]int64{}
	for n := 0; n < 200; n += 2 {
		w.change(leaderKey, lease(second(n)))
		written[n+1] = w.change("/registry/configmaps/a/busy", fmt.Append(nil, n))
		switch n {
		case 50: // a restore brings back objects with their old times
			for i := range 60 {
				w.change(fmt.Sprint("/registry/configmaps/restored/", i), createdAt(second(i-30).Add(-time.Minute)))
			}
		case 70: // and one API server's clock is a day ahead
			w.change("/registry/leases/kube-system/apiserver-ahead", lease(second(86400)))
			w.change("/registry/configmaps/a/ahead", createdAt(second(86400)))
		case 20, 100, 160:
			w.forget(m)
		case 40, 120:
			m.Save(filepath.Join(backups, fmt.Sprintf("%03d.db", n)))
		}
	}

	for name, c := range map[string]struct {
		from    []string
		covered func(n int) bool
	}{
		"history": {nil, func(n int) bool { return n > 162 }},
		"WAL":     {[]string{m.Dir}, func(int) bool { return true }},
		"backups": {[]string{backups}, func(n int) bool { return (n > 22 && n < 40) || (n > 102 && n < 120) || n > 162 }},
	} {
		for n := 1; n < 198; n += 14 {
			moment, err := open(t, m.Live, c.from...).TimeOf(t.Context(), written[n])
			must(t, err)
			if moment.Earliest.After(second(n)) || moment.Latest.Before(second(n)) || (c.covered(n) && moment.Latest.Sub(moment.Earliest) > 4*time.Second) {
				t.Errorf("%s: second %d is given as %v", name, n, moment)
			}
			atLeast, atMost, err := open(t, m.Live, c.from...).RevisionAt(t.Context(), second(n))
			if (err != nil && !errors.Is(err, past.ErrBeforeRecord)) || atLeast > written[n] || atMost < written[n] || (c.covered(n) && (atLeast != written[n]-1 || atMost > written[n]+2)) {
				t.Errorf("%s: second %d, revision %d, is given as %d to %d, %v", name, n, written[n], atLeast, atMost, err)
			}
		}
	}

	p := open(t, m.Live, m.Dir)
	if _, _, err := p.RevisionAt(t.Context(), second(-3600)); !errors.Is(err, past.ErrBeforeRecord) {
		t.Errorf("an hour before the first heartbeat gives %v", err)
	}
	if atLeast, atMost, err := p.RevisionAt(t.Context(), time.Now().Add(time.Second)); atLeast != written[199] || atMost != atLeast || err != nil {
		t.Errorf("now is %d to %d, %v; want %d", atLeast, atMost, err, written[199])
	}
}

func TestEncryptedValuesComeBackAsTheyWereAndTellTimeWithTheirKeys(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 110, 1, 0)
	m := w.members[0]
	config := filepath.Join(t.TempDir(), "encryption.yaml")
	must(t, os.WriteFile(config, []byte(`{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources": [{"resources": ["*.*"],
		"providers": [{"aesgcm": {"keys": [{"name": "one", "secret": "c2l4dGVlbiBieXRlIGtleQ=="}]}}]}]}`), 0o600))
	keyring, err := atrest.Load(config)
	must(t, err)
	store, err := registry.Open(t.Context(), m.Live, registry.Options{})
	must(t, err)
	store.Cipher = keyring
	var revisions []int64
	for n := range 10 {
		sealed, err := store.Cipher.Seal(t.Context(), registry.Leases, leaderKey, lease(second(n)))
		must(t, err)
		revisions = append(revisions, w.change(leaderKey, sealed))
	}
	w.forget(m)

	locked := open(t, m.Live, m.Dir)
	w.checkExact(t, locked, 1)
	if _, _, err := locked.RevisionAt(t.Context(), second(5)); !errors.Is(err, past.ErrBeforeRecord) {
		t.Errorf("without the keys, a time gives %v", err)
	}
	p, err := past.Open(t.Context(), past.Options{Head: m.Live, From: []string{m.Dir}, Read: store.Read})
	must(t, err)
	defer func() { must(t, p.Close()) }()
	if atLeast, _, err := p.RevisionAt(t.Context(), second(5)); atLeast != revisions[5] || err != nil {
		t.Errorf("with the keys, second 5 is revision %d, %v; want %d", atLeast, err, revisions[5])
	}
}
