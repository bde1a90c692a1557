//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// exitFound is etcdrescue's code for "looked and found".
const exitFound = 3

type row struct {
	name    string
	measure func(context.Context) ([]line, error)
}

func (b *bench) rows(pods int) []row {
	onFile := func(name string, measure func(context.Context, database) ([]line, error)) row {
		return row{name, func(ctx context.Context) ([]line, error) {
			db, err := b.database(ctx, pods)
			if err != nil {
				return nil, err
			}
			return measure(ctx, db)
		}}
	}
	onEtcd := func(name string, release etcdRelease, measure func(context.Context, database, etcdRelease) ([]line, error)) row {
		return onFile(name, func(ctx context.Context, db database) ([]line, error) { return measure(ctx, db, release) })
	}
	rows := []row{
		// Validating and indexing take twice the processor time of the checksum, so two cores cannot hide them behind it.
		// A busy host slows them more than the checksum: the ratio is 1.6 to 1.9, and up to 2.2 when cold. On one core it is 2.9.
		onFile("scan", b.againstHash("scan", database.cache, 2.1)),
		// A quarter of this is validating each pod, without which a damaged one would be listed as sound.
		onFile("pods", b.againstStatus("get pods -A", 0.85, b.podTable)),
		onFile("stats", b.againstStatus("stats", 0.6, b.stats)),
		onFile("one", b.againstStatus("get of one object", 0.35, b.onePod)),
		onFile("json", b.podsAsJSON),
		onFile("cold", b.againstHash("scan, file not cached", database.evict, 2.3)),
		onFile("growth", b.growth),
		onFile("diff", b.diff),
		onFile("search", b.search),
		onFile("redact", b.redact),
		onFile("tunnel", b.tunnel),
		{"custom", func(ctx context.Context) ([]line, error) { return b.customResources(ctx, pods) }},
		{"encrypted", func(ctx context.Context) ([]line, error) { return b.encryptedSecrets(ctx, pods) }},
		onEtcd("live-3.4", b.etcd34(), b.liveScan),
		onEtcd("live-3.7", b.etcd37(), b.liveScan),
		onEtcd("bulk", b.etcd37(), b.bulk),
		onEtcd("sealed", b.etcd37(), b.sealedSave),
	}
	if pods == pastPods {
		rows = append(rows, onFile("timeline", b.timeline), onFile("undelete", b.undelete), onFile("revert", b.revert),
			onFile("lag", b.recordLag), onFile("writes", b.recordCost), row{"size", b.recordSize}, onFile("archive", b.undeleteFromArchive))
	}
	return append(rows, b.shapeRows(pods)...)
}

func (b *bench) etcd37() etcdRelease {
	return etcdRelease{bin: filepath.Join(b.tools, "etcd-3.7", "bin"), restorer: "etcdutl", maxScanRatio: 1}
}

func (b *bench) etcd34() etcdRelease {
	// It is installed along with Kubernetes.
	return etcdRelease{bin: filepath.Join(b.tools, "k8s-"+cmp.Or(os.Getenv("ETCDRESCUE_E2E_K8S"), "1.34.3"), "bin"), restorer: "etcdctl", maxScanRatio: 1.25}
}

func (b *bench) look(db database, check func(io.Reader) error, args ...string) command {
	return command{args: append([]string{b.product, "--snapshot", db.path}, args...), before: db.cache, check: check}
}

func (b *bench) scan(db database) command {
	c := b.look(db, checkFindings, "scan", "-o", "json")
	c.exit = exitFound
	return c
}

func (b *bench) podTable(db database) command {
	return b.look(db, countLines(db.pods, namespacePrefix, " 2/2 ", " Running "), "get", "pods", "-A")
}

func (b *bench) stats(db database) command { return b.look(db, db.checkStats, "stats", "-o", "json") }

func (b *bench) onePod(db database) command {
	pod := appAt(db.pods / podsPerApp / 2).pod(0)
	return b.look(db, countLines(1, "uid: "+string(pod.UID)), "get", "pod", pod.Name, "-n", pod.Namespace, "-o", "yaml")
}

func (b *bench) againstStatus(work string, maxRatio float64, own func(database) command) func(context.Context, database) ([]line, error) {
	return func(ctx context.Context, db database) ([]line, error) {
		status := command{args: []string{b.etcd37().program("etcdutl"), "snapshot", "status", db.path}, before: db.cache}
		l, err := b.inTurn(ctx, timing(work, "etcdutl snapshot status", maxRatio), own(db), status)
		return []line{l}, err
	}
}

func (b *bench) podsAsJSON(ctx context.Context, db database) ([]line, error) {
	pods := b.look(db, db.checkPodList, "get", "pods", "-A", "-o", "json")
	l, err := b.inTurn(ctx, timing("get pods -A -o json", "auger was not given", 0.1), pods, command{})
	if b.auger == "" || err != nil {
		return []line{l}, err
	}
	// Once is enough: it takes minutes.
	base, err := b.runOnce(ctx, command{
		args:  []string{b.auger, "extract", "--file", db.path, "--keys-by-prefix", "/registry/pods/", "--fields", "value"},
		check: func(output io.Reader) error { return atLeastLines(db.pods, output) },
	})
	l.baseline, l.base = "auger extract", base.wall.Seconds()
	return []line{l}, err
}

// againstHash compares a scan with the checksum that it must compute. prepare puts the file in the page cache, or takes it out.
func (b *bench) againstHash(work string, prepare func(database) error, maxRatio float64) func(context.Context, database) ([]line, error) {
	return func(ctx context.Context, db database) ([]line, error) {
		scan := b.scan(db)
		scan.before = func() error { return prepare(db) }
		l, err := b.inRounds(func() (line, error) {
			cost, err := b.runOnce(ctx, scan)
			if err = errors.Join(err, prepare(db)); err != nil {
				return line{}, err
			}
			hash, err := hashFiles(db.path)
			return timing(work, "its SHA-256", maxRatio).of(cost, hash), err
		})
		return []line{l}, err
	}
}

func (b *bench) growth(ctx context.Context, db database) ([]line, error) {
	small, err := b.database(ctx, db.pods/10)
	if err != nil {
		return nil, err
	}
	l, err := b.inTurn(ctx, timing("scan", fmt.Sprintf("scan of %d pods", small.pods), maxGrowth), b.scan(db), b.scan(small))
	return []line{l}, err
}

// diff opens the file twice, under two names, and compares the cluster when it was half grown with the whole.
func (b *bench) diff(ctx context.Context, db database) ([]line, error) {
	half := fmt.Sprintf("%s/./%s@%d", filepath.Dir(db.path), filepath.Base(db.path), db.revisionAt(db.pods/2))
	l, err := b.inTurn(ctx, timing("diff of two files", "", 0), command{
		args: []string{b.product, "diff", half, db.path}, exit: exitFound, before: db.cache,
		check: countLines(db.pods/2, "added ", "/registry/pods/"+namespacePrefix),
	}, command{})
	return []line{l}, err
}

// search looks for what one app has, for what every pod has, for a pattern, and for a number,
// which no value's bytes can rule out.
func (b *bench) search(ctx context.Context, db database) (lines []line, err error) {
	one := appAt(db.pods / podsPerApp / 2).name
	for _, query := range []struct {
		work string
		args []string
		pods int
	}{
		{"search, one app's image", []string{"registry.example/" + one + "/proxy:"}, podsPerApp},
		{"search, every pod's image", []string{"/proxy:1.42.0"}, db.pods},
		{"search, ignoring case", []string{"--regexp", "(?i)" + strings.ToUpper(one) + "/proxy:"}, podsPerApp},
		{"search, a number", []string{"^30080$", "--regexp"}, 0},
	} {
		search := b.look(db, countLines(query.pods, `"key":"/registry/pods/`, `"path":"spec.containers[name=proxy].image"`), append([]string{"search", "-o", "json"}, query.args...)...)
		if query.pods > 0 {
			search.exit = exitFound
		}
		l, err := b.inTurn(ctx, timing(query.work, "scan", 2), search, b.scan(db))
		if err != nil {
			return nil, err
		}
		lines = append(lines, l)
	}
	return lines, nil
}

// cache reads the whole file into the page cache.
func (db database) cache() error {
	file, err := os.Open(db.path)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, file)
	return errors.Join(err, file.Close())
}

// evict drops the file from the page cache.
func (db database) evict() error {
	file, err := os.Open(db.path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
}
