// Package packtest wraps bytes as backup tools do. Its functions fail the test on any error.
package packtest

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/zstd"
)

// Files are the contents of an archive or a folder, by name.
type Files map[string][]byte

// Every wraps a database in each way that is supported, by the name of the way.
func Every(t testing.TB, database []byte, recipient age.Recipient) Files {
	t.Helper()
	beside := Files{"README": []byte("nightly"), "empty": nil, "pki.tar.gz": Gzip(t, Tar(t, Files{"ca.crt": []byte("certificate")}))}
	with := func(name string, content []byte) Files {
		files := maps.Clone(beside)
		files[name] = content
		return files
	}
	compressed := Zstd(t, database)
	return Files{
		"gzip":        Gzip(t, database),
		"two-gzips":   slices.Concat(Gzip(t, database[:1000]), Gzip(t, database[1000:])),
		"zlib":        through(t, database, func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }),
		"zstd":        compressed,
		"zip":         Zip(t, with("backup/2026-01-01T00:00:00Z_etcd", database)),
		"gzipped-zip": Gzip(t, Zip(t, with("snapshot", database))),
		"tar":         Tar(t, with("snapshot.zst", compressed)),
		"tar-gz":      Gzip(t, Tar(t, with("./etcd-snapshot.db", database))),
		"age":         Age(t, compressed, recipient),
		"armored-age": through(t, Age(t, compressed, recipient), func(w io.Writer) (io.WriteCloser, error) { return armor.NewWriter(w), nil }),
	}
}

// Gzip compresses content.
func Gzip(t testing.TB, content []byte) []byte {
	return through(t, content, func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) })
}

// Zstd compresses content.
func Zstd(t testing.TB, content []byte) []byte {
	return through(t, content, func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) })
}

// Age encrypts content.
func Age(t testing.TB, content []byte, recipient age.Recipient) []byte {
	return through(t, content, func(w io.Writer) (io.WriteCloser, error) { return age.Encrypt(w, recipient) })
}

// Tar archives files in the order of their names.
func Tar(t testing.TB, files Files) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(files[name])), Mode: 0o600}))
		_, err := archive.Write(files[name])
		check(t, err)
	}
	check(t, archive.Close())
	return buffer.Bytes()
}

// Zip archives files in the order of their names.
func Zip(t testing.TB, files Files) []byte {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		w, err := archive.Create(name)
		check(t, err)
		_, err = w.Write(files[name])
		check(t, err)
	}
	check(t, archive.Close())
	return buffer.Bytes()
}

func through(t testing.TB, content []byte, wrap func(io.Writer) (io.WriteCloser, error)) []byte {
	var buffer bytes.Buffer
	w, err := wrap(&buffer)
	check(t, err)
	_, err = w.Write(content)
	check(t, errors.Join(err, w.Close()))
	return buffer.Bytes()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
