package unpack

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// setUp returns a real snapshot, and fails the test if it leaves anything in the temporary folder.
func setUp(t *testing.T) []byte {
	t.Helper()
	database := must(os.ReadFile(etcdtest.Gunzip(t, "../../e2e/testdata/encrypted-1.34.db.gz")))
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	t.Cleanup(func() {
		if left := must(os.ReadDir(scratch)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return database
}

func folder(t *testing.T, files packtest.Files) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// file has a name that misleads.
func file(t *testing.T, content []byte) string {
	return filepath.Join(folder(t, packtest.Files{"backup.xz": content}), "backup.xz")
}

func unpacked(t *testing.T, path string, options Options) ([]byte, error) {
	t.Helper()
	found, err := Find(t.Context(), path, options)
	if err != nil {
		return nil, err
	}
	if info := must(os.Stat(found.Path)); info.Mode().Perm() != 0o600 {
		t.Errorf("the copy has mode %s", info.Mode())
	}
	return must(os.ReadFile(found.Path)), found.Close()
}

func TestEveryWrappingGivesTheBareFile(t *testing.T) {
	database, identity := setUp(t), must(age.GenerateX25519Identity())
	ways := packtest.Every(t, database, identity.Recipient())
	ways["bare"] = database
	ways["a member's folder"] = packtest.Tar(t, packtest.Files{"member/snap/db": database, "member/snap/000000000000002a.snap.db": database, "member/wal/0.wal": {1}})
	for name, content := range ways {
		for _, path := range []string{file(t, content), "-"} {
			got, err := unpacked(t, path, Options{Identities: []age.Identity{identity}, Stdin: bytes.NewReader(content)})
			if err != nil || !bytes.Equal(got, database) {
				t.Errorf("%s from %s: %d bytes, %v", name, path, len(got), err)
			}
		}
	}
	for _, name := range []string{"member/snap/db", "snap/db", "server/db/etcd/member/snap/db", "snapshot_2026-01-01.db"} {
		dir := folder(t, packtest.Files{name: database, "static_kuberesources.tar.gz": packtest.Gzip(t, nil)})
		if found, err := Find(t.Context(), dir, Options{}); err != nil || found.Path != filepath.Join(dir, name) {
			t.Errorf("a folder with %s: %+v, %v", name, found, err)
		}
	}
}

func TestDamageInAWrappingIsNeverReadAsData(t *testing.T) {
	database, identity := setUp(t), must(age.GenerateX25519Identity())
	options := Options{Identities: []age.Identity{identity}}
	random := rand.New(rand.NewPCG(1, 2))
	for name, content := range packtest.Every(t, database, identity.Recipient()) {
		for _, length := range []int{len(content) / 2, len(content) * 9 / 10} {
			if _, err := unpacked(t, file(t, content[:length]), options); err == nil || !strings.Contains(err.Error(), "truncated") {
				t.Errorf("%s cut to %d of %d bytes: %v", name, length, len(content), err)
			}
		}
		for range 10 {
			flipped, at := slices.Clone(content), random.IntN(len(content))
			flipped[at] ^= 1 << random.IntN(8)
			if got, err := unpacked(t, file(t, flipped), options); err == nil && !bytes.Equal(got, database) {
				t.Errorf("%s with byte %d changed gave other data", name, at)
			}
		}
	}
}

func TestNamesWhatIsNoUsableDatabase(t *testing.T) {
	database, identity := setUp(t), must(age.GenerateX25519Identity())
	delta := []byte(`[{"etcdEvent":{"kv":{"key":"L2E="}},"time":"2026-01-01T00:00:00Z"}]`)
	dqlite := []byte("\x01\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00k8s\x00\x00\x00\x00\x00")
	// Go has no bzip2 writer.
	deltaInBzip2 := []byte("BZh9\x31\x41\x59\x26\x53\x59\xdd\x1e\x58\x81\x00\x00\x01\x97\x80\x10\x00\x02\x00\x00\x08\x0e\x01\x05\x08\x20\x00\x22\x06\x8d\x32\x10\x03\x0e\x64\x02\xc2\x74\x9f\x8b\xb9\x22\x9c\x28\x48\x6e\x8f\x2c\x40\x80")
	wrongSum := packtest.Gzip(t, packtest.Tar(t, packtest.Files{"db": database}))
	wrongSum[len(wrongSum)-6]++
	endless := database
	for range maxDepth + 1 {
		endless = packtest.Gzip(t, endless)
	}
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		path string
		want error
	}{
		"nothing":                 {file(t, nil), etcdstore.ErrEmpty},
		"nothing, compressed":     {file(t, packtest.Gzip(t, nil)), etcdstore.ErrEmpty},
		"a pipe with no writer":   {pipe, etcdstore.ErrEmpty},
		"text":                    {file(t, []byte("hello")), etcdstore.ErrNotSnapshot},
		"too many wrappings":      {file(t, endless), etcdstore.ErrNotSnapshot},
		"an archive without one":  {file(t, packtest.Zip(t, packtest.Files{"a": {1}})), etcdstore.ErrNotSnapshot},
		"a folder without one":    {t.TempDir(), etcdstore.ErrNotSnapshot},
		"an archive with two":     {file(t, packtest.Tar(t, packtest.Files{"a": database, "b": database})), ErrSeveral},
		"a folder with two":       {folder(t, packtest.Files{"a": database, "b": database}), ErrSeveral},
		"a wrong gzip checksum":   {file(t, wrongSum), etcdstore.ErrChecksum},
		"a Gardener delta":        {file(t, packtest.Gzip(t, delta)), ErrDelta},
		"the same in bzip2":       {file(t, deltaInBzip2), ErrDelta},
		"a dqlite snapshot":       {file(t, dqlite), ErrDqlite},
		"a dqlite backup":         {file(t, packtest.Tar(t, packtest.Files{"backend/snapshot-1": dqlite})), ErrDqlite},
		"a dqlite folder":         {folder(t, packtest.Files{"cluster.yaml": nil, "info.yaml": nil}), ErrDqlite},
		"age without an identity": {file(t, packtest.Age(t, database, identity.Recipient())), ErrIdentity},
		"a missing file":          {filepath.Join(t.TempDir(), "missing"), os.ErrNotExist},
	} {
		if _, err := unpacked(t, test.path, Options{}); !errors.Is(err, test.want) || !strings.Contains(err.Error(), test.path) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
	other := Options{Identities: []age.Identity{must(age.GenerateX25519Identity())}}
	if _, err := unpacked(t, file(t, packtest.Age(t, database, identity.Recipient())), other); !errors.Is(err, ErrIdentity) {
		t.Errorf("another identity: %v", err)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestRefusesFromTheHeaderAloneWhatWillNotFit(t *testing.T) {
	setUp(t)
	// A small file is written without a look at the disk.
	database := must(os.ReadFile(etcdtest.Gunzip(t, "../../e2e/testdata/node-containerd-dead.db.gz")))
	size, packed := declaredSize(database), file(t, packtest.Gzip(t, database))
	for want, room := range map[error]struct{ limit, free int64 }{ErrTooLarge: {size - 1, 1 << 40}, ErrNoRoom: {DefaultLimit, 2*size - 1}} {
		s := &scratch{limit: room.limit, free: func(string) (int64, error) { return room.free, nil }}
		u := &unpacker{ctx: t.Context(), Options: Options{Limit: room.limit}, scratch: s}
		if _, err := u.find(packed); !errors.Is(err, want) || s.written > 0 {
			t.Errorf("got %v after %d bytes, want %v", err, s.written, want)
		}
	}
	endless := Options{Limit: 20 << 20, Stdin: io.MultiReader(bytes.NewReader(database), zeros{})}
	if _, err := unpacked(t, "-", endless); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a stream that is longer than its header says: %v", err)
	}
}

func TestTheLimitIsForAllOfAnArchive(t *testing.T) {
	database := setUp(t)
	limit := 2 * int64(len(database))
	filler := make([]byte, limit/3)
	for name, other := range map[string][]byte{
		"plain files":        filler,
		"archives inside it": packtest.Gzip(t, packtest.Tar(t, packtest.Files{"filler": filler})),
		// Nothing in this one states a size: the zeros follow the end of an empty tar.
		"padded archives": packtest.Gzip(t, append(packtest.Tar(t, packtest.Files{"empty": nil}), filler...)),
	} {
		for _, pack := range []func(testing.TB, packtest.Files) []byte{packtest.Zip, packtest.Tar} {
			files := packtest.Files{"db": database, "a": other}
			if _, err := unpacked(t, file(t, pack(t, files)), Options{Limit: limit}); err != nil {
				t.Errorf("%s, within the limit: %v", name, err)
			}
			files["b"], files["c"], files["d"] = other, other, other
			if _, err := unpacked(t, file(t, pack(t, files)), Options{Limit: limit}); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%s, past the limit: %v", name, err)
			}
		}
	}
}

func TestAZstdWindowIsBounded(t *testing.T) {
	database := setUp(t)
	packed := packtest.Zstd(t, database)
	// The sixth byte of a streamed frame is its window, as a power of two from 1 KiB.
	withWindow := func(power byte) []byte { return slices.Concat(packed[:5], []byte{(power - 10) << 3}, packed[6:]) }
	for name, test := range map[string]struct {
		content []byte
		want    error
	}{
		"zstd --long":      {withWindow(27), nil},
		"zstd --long=28":   {withWindow(28), ErrWindow},
		"inside a tar":     {packtest.Tar(t, packtest.Files{"db.zst": withWindow(31)}), ErrWindow},
		"in a later frame": {slices.Concat(packed, withWindow(31)), zstd.ErrWindowSizeExceeded},
	} {
		if _, err := unpacked(t, file(t, test.content), Options{}); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestAnInterruptEndsASilentPipe(t *testing.T) {
	database := setUp(t)
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	defer func() { _ = writer.Close() }()
	go func() {
		_, _ = writer.Write(database[:2*headSize])
		cancel()
	}()
	if _, err := Find(ctx, "-", Options{Stdin: reader}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestDamagedKeepsWhatCameBeforeTheBreak(t *testing.T) {
	database := setUp(t)
	headless := slices.Concat(make([]byte, 8192), database[8192:])
	for name, test := range map[string]struct{ packed, whole []byte }{
		"gzip":      {packtest.Gzip(t, database), database},
		"tar":       {packtest.Gzip(t, packtest.Tar(t, packtest.Files{"db": database})), database},
		"no header": {packtest.Gzip(t, headless), headless},
	} {
		got, err := unpacked(t, file(t, test.packed[:len(test.packed)/2]), Options{Damaged: true})
		if err != nil || len(got) < len(database)/10 || !bytes.HasPrefix(test.whole, got) {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
}

func TestSQLiteIsReadWithItsLog(t *testing.T) {
	setUp(t)
	running := t.TempDir()
	path := filepath.Join(running, "state.db")
	db := kinetest.Create(t, path)
	db.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: "/a", Value: []byte("only in the log"), Version: 1}})
	pair := packtest.Files{"db/state.db": must(os.ReadFile(path)), "db/state.db-wal": must(os.ReadFile(path + "-wal"))}
	copied, link := folder(t, pair), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{running, link, copied, file(t, packtest.Gzip(t, packtest.Tar(t, pair))), file(t, packtest.Zip(t, pair))} {
		opened := must(must(Find(t.Context(), path, Options{})).Open(t.Context()))
		kv := must(must(opened.View(t.Context(), 0)).Get(t.Context(), "/a"))
		if kv == nil || string(kv.Value) != "only in the log" || opened.Close() != nil {
			t.Errorf("%s: %v", path, kv)
		}
	}
	if entries := must(os.ReadDir(filepath.Join(copied, "db"))); len(entries) != len(pair) {
		t.Errorf("the folder now has %v", entries)
	}
	db.Close()
	if _, err := Find(t.Context(), file(t, must(os.ReadFile(path))[:5000]), Options{}); !errors.Is(err, kine.ErrDamaged) {
		t.Errorf("truncated: %v", err)
	}
}
