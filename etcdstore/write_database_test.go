package etcdstore

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

const (
	largeRowBytes = transactionBytes / 8
	// largeRows fill two transactions and begin a third.
	largeRows = 17
)

func largeRow(i int) (key, value []byte, _ error) {
	return rowKey(int64(i+2), 0), bytes.Repeat([]byte{byte(i)}, largeRowBytes), nil
}

func TestRowsOfSeveralTransactionsAreAllWritten(t *testing.T) {
	var written bytes.Buffer
	path := filepath.Join(t.TempDir(), "db")
	err := writeDatabase(t.Context(), &written, t.TempDir(), nil, largeRows, largeRow)
	if err := errors.Join(err, os.WriteFile(path, written.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	err = db.View(func(tx *bbolt.Tx) error {
		for i := range largeRows {
			key, want, _ := largeRow(i)
			if !bytes.Equal(tx.Bucket([]byte("key")).Get(key), want) {
				t.Errorf("row %d is missing or changed", i)
			}
		}
		return nil
	})
	if err := errors.Join(err, db.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestNoDatabaseIsWrittenIfAnyTransactionFails(t *testing.T) {
	for _, failing := range []int{0, largeRows / 2, largeRows - 1} {
		for _, want := range []error{errBadRow, berrors.ErrKeyRequired, context.Canceled} {
			ctx, cancel := context.WithCancel(t.Context())
			var written bytes.Buffer
			err := writeDatabase(ctx, &written, t.TempDir(), nil, largeRows, func(i int) (key, value []byte, _ error) {
				switch {
				case i != failing:
				case errors.Is(want, context.Canceled):
					cancel()
				case errors.Is(want, berrors.ErrKeyRequired):
					return nil, nil, nil
				default:
					return nil, nil, want
				}
				return largeRow(i)
			})
			cancel()
			if !errors.Is(err, want) || written.Len() > 0 {
				t.Errorf("at row %d: %d bytes and the error %v, want none and %v", failing, written.Len(), err, want)
			}
		}
	}
}
