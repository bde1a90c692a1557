package room

import (
	"errors"
	"path/filepath"
	"testing"
)

// filling is a disk that gets fuller as it is written to.
type filling struct{ free int64 }

func (f *filling) Write(p []byte) (int, error) {
	f.free -= int64(len(p))
	return len(p), nil
}

func (f *filling) disk(t *testing.T, database int64) Disk {
	return Disk{Dir: t.TempDir(), Database: database, Free: func(string) (int64, error) { return f.free, nil }}
}

func TestAFileLeavesTwoWALFilesAndADatabase(t *testing.T) {
	const mb = 1_000_000
	for _, c := range []struct {
		free, size, database int64
		fits                 bool
	}{
		{80 * mb, 25 * mb, 25 * mb, false},
		{178 * mb, 25 * mb, 25 * mb, true},
		{178*mb - 1, 25 * mb, 0, false},
		{1000 * mb, 25 * mb, 900 * mb, false},
		{0, Small, 900 * mb, true},
	} {
		err := (&filling{c.free}).disk(t, c.database).Check(c.size)
		if (err == nil) != c.fits || (err != nil && !errors.Is(err, ErrReserve)) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAStreamStopsAtTheReserve(t *testing.T) {
	const database = 50 << 20
	f := &filling{Reserve(database) + 100<<20}
	w, chunk := f.disk(t, database).Writer(f), make([]byte, 32<<10)
	var err error
	for err == nil && f.free > 0 {
		_, err = w.Write(chunk)
	}
	if left := f.free - Reserve(database); !errors.Is(err, ErrReserve) || left < 0 || left > step {
		t.Errorf("it stopped %d bytes before the reserve: %v", left, err)
	}
}

func TestFoldersShareADiskOnlyOnOneFileSystem(t *testing.T) {
	disk := Disk{Dir: t.TempDir()}
	for other, want := range map[string]bool{t.TempDir(): true, filepath.Join(disk.Dir, "not", "yet"): true, "/dev": false} {
		if got := disk.IsSameAs(Disk{Dir: other}); got != want {
			t.Errorf("%s and %s: got %v, want %v", disk.Dir, other, got, want)
		}
	}
}
