//go:build e2e

package simulation

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const block = 4096

func walFiles(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "member", "wal", "*.wal"))
	return files
}

// folder is a copy of a member's data folder, with what was done to it.
type folder struct {
	dir string
	// database, wal and other say which parts are damaged. hole means that the WAL's only damage is within one block.
	database, wal, other, hole bool
	// altered means that the database has a flipped bit, which nothing in it need show.
	altered bool
}

// copyOf leaves out the unused room of the WAL's files, and gives them their sizes.
func (w *world) copyOf(m *member) *folder {
	f := &folder{dir: w.newPath("copy")}
	w.must(fs.WalkDir(os.DirFS(m.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		from, to := filepath.Join(m.dir, name), filepath.Join(f.dir, name)
		switch {
		case err != nil || strings.HasSuffix(name, ".tmp"):
			return err
		case entry.IsDir():
			return os.Mkdir(to, 0o700)
		}
		info, err := entry.Info()
		return errors.Join(err, os.WriteFile(to, w.usedPart(from), 0o600), os.Truncate(to, info.Size()))
	}))
	return f
}

// usedPart is a file or, of a WAL file, its records.
func (w *world) usedPart(path string) []byte {
	file, err := os.Open(path)
	w.must(err)
	defer func() { w.must(file.Close()) }()
	var content io.Reader = file
	if strings.HasSuffix(path, ".wal") {
		ends := recordEnds(file)
		content = io.LimitReader(file, ends[len(ends)-1])
	}
	data, err := io.ReadAll(content)
	w.must(err)
	return data
}

func recordEnds(file io.ReaderAt) []int64 {
	ends := []int64{0}
	for length := make([]byte, 8); ; {
		last := ends[len(ends)-1]
		_, err := file.ReadAt(length, last)
		size := int64(binary.LittleEndian.Uint64(length) << 8 >> 8)
		if err != nil || size == 0 {
			return ends
		}
		ends = append(ends, last+8+(size+7)/8*8)
	}
}

func (w *world) overwrite(path string, offset int, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	w.must(err)
	_, err = file.WriteAt(data, int64(offset))
	w.must(errors.Join(err, file.Close()))
}

// damage does one thing to one file.
func (w *world) damage(f *folder, database bool) {
	path := filepath.Join(f.dir, "member", "snap", "db")
	if !database {
		files := walFiles(f.dir)
		path = files[w.IntN(len(files))]
	}
	data := w.usedPart(path)
	what := w.damageFile(f, path, data, database)
	f.database, f.wal = f.database || database, f.wal || !database
	w.step("%s: %s of %s, which uses %d", filepath.Base(f.dir), what, filepath.Base(path), len(data))
}

func (w *world) damageFile(f *folder, path string, data []byte, database bool) (what string) {
	at := w.IntN(len(data))
	switch kind := w.IntN(8); {
	case kind < 3:
		// Most of a database is free or unused, so the bit is mostly one of a recent value's.
		if recent := w.own.writes[len(w.own.writes)-1-w.IntN(60)]; database && kind > 0 && recent.value != "" {
			at = max(bytes.LastIndex(data, []byte(recent.value)), 0) + w.IntN(min(len(recent.value), 100))
		}
		w.overwrite(path, at, []byte{data[at] ^ 1<<w.IntN(8)})
		f.altered, f.hole = f.altered || database, f.hole || !database
		return fmt.Sprint("flipped a bit of byte ", at)
	case kind < 5:
		at -= at % block
		if !database && at+block >= len(data) && at > 0 {
			// A log that is zeros from the start of a record on is one that ended there, to any reader.
			at = avoidRecordEnd(data, at)
		}
		w.overwrite(path, at, make([]byte, block))
		f.hole = f.hole || !database
		return fmt.Sprint("zeroed the block at byte ", at)
	case kind == 5:
		w.must(os.Truncate(path, int64(at)))
		return fmt.Sprint("cut off all from byte ", at)
	case kind == 6 && database:
		w.overwrite(path, 0, make([]byte, len(data)))
		return "zeroed all"
	}
	w.must(os.Remove(path))
	return "removed all"
}

func (w *world) removeSnapFiles(f *folder) {
	snaps, _ := filepath.Glob(filepath.Join(f.dir, "member", "snap", "*.snap"))
	for _, snap := range snaps {
		w.must(os.Remove(snap))
	}
	f.other = true
	w.step("%s: removed the .snap files", filepath.Base(f.dir))
}

// punchHole leaves only a WAL, with a block of zeros that most of its last file comes after.
func (w *world) punchHole(f *folder) {
	files := walFiles(f.dir)
	last := files[len(files)-1]
	w.must(os.Remove(filepath.Join(f.dir, "member", "snap", "db")))
	w.overwrite(last, len(w.usedPart(last))/4/block*block, make([]byte, block))
	f.database, f.wal, f.hole = true, true, true
	w.step("%s: removed the database, and zeroed a block of the WAL", filepath.Base(f.dir))
}

func avoidRecordEnd(data []byte, at int) int {
	for _, end := range recordEnds(bytes.NewReader(data)) {
		if end == int64(at) {
			return at + 16
		}
	}
	return at
}
