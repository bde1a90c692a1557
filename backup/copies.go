package backup

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

func (s State) copiesPath(sum string) string {
	return filepath.Join(s.Dir, "copies", filepath.Base(sum)+".json")
}

func sumOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// KeepCopies stores the copies of deleted objects that a request needs, and gives the SHA-256 by which they are read again.
// It needs no lock, as a name always stands for the same content.
func (s State) KeepCopies(content []byte) (sum string, err error) {
	sum = sumOf(content)
	if _, err := s.ReadCopies(sum); err == nil {
		return sum, nil
	}
	path := s.copiesPath(sum)
	if err := durable.MkdirAll(s.Disk, filepath.Dir(path)); err != nil {
		return "", err
	}
	fill := func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
	readBack := func(temporary string) error {
		_, err := readWithSum(temporary, sum)
		return err
	}
	return sum, durable.Write(s.Disk, path, fill, readBack)
}

// ReadCopies gives what [State.KeepCopies] stored.
func (s State) ReadCopies(sum string) ([]byte, error) { return readWithSum(s.copiesPath(sum), sum) }

func readWithSum(path, sum string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if sumOf(content) != sum {
		return nil, fmt.Errorf("%s does not have the SHA-256 that names it", path)
	}
	return content, nil
}
