package backup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
)

func sumOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// KeepCopies stores the values that a request needs, and gives the SHA-256 by which they are read again.
func (s State) KeepCopies(ctx context.Context, owner Owner, content []byte) (sum string, _ Item, _ error) {
	lock, err := s.lockItems(ctx)
	if err != nil {
		return "", Item{}, err
	}
	defer func() { _ = lock.Close() }()
	sum = sumOf(content)
	name := sum + ".json"
	if len(s.Recipients) > 0 {
		name = sum + "." + s.recipients().Fingerprint() + ".json" + seal.Suffix
	}
	path := filepath.Join(s.Dir, "copies", name)
	r, err := s.newReceipt(CopiesItem, path, owner)
	if err != nil {
		return "", Item{}, err
	}
	item := s.itemOf(r)
	item.Size = int64(len(content))
	return sum, item, s.writeCopies(path, content)
}

func (s State) writeCopies(path string, content []byte) error {
	if stored, err := os.ReadFile(path); err == nil {
		if len(s.Recipients) > 0 || sumOf(stored) == sumOf(content) {
			return nil
		}
		if err := s.Disk.Remove(path); err != nil {
			return err
		}
	}
	if err := durable.Mkdir(s.Disk, filepath.Dir(path)); err != nil {
		return err
	}
	return s.recipients().Create(s.Disk, path, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// ReadCopies gives what [State.KeepCopies] stored. If that was sealed, it needs Identities.
func (s State) ReadCopies(sum string) ([]byte, error) {
	if _, err := hex.DecodeString(sum); err != nil {
		return nil, fmt.Errorf("%q is no SHA-256", sum)
	}
	sealed, err := s.glob("copies/" + sum + ".*.json" + seal.Suffix)
	if err != nil {
		return nil, err
	}
	var failure error
	for _, path := range append([]string{filepath.Join(s.Dir, "copies", sum+".json")}, sealed...) {
		content, err := unpack.ReadAll(context.Background(), path, unpack.Options{Identities: s.Identities})
		switch {
		case errors.Is(err, fs.ErrNotExist):
			failure = err
		case err != nil:
			failure = fmt.Errorf("%s: %w", path, err)
		case sumOf(content) != sum:
			failure = fmt.Errorf("%s does not have the SHA-256 that names it", path)
		default:
			return content, nil
		}
	}
	return nil, failure
}
