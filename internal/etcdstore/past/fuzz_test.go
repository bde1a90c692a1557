package past_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// mendChecksums gives each record that can be decoded its right CRC, so that a mutation reaches the parser and the replay.
func mendChecksums(data []byte) (mended []byte) {
	var crc uint32
	for len(data) >= 8 {
		frame := binary.LittleEndian.Uint64(data)
		size, padding := frame<<8>>8, frame>>56&7
		var record walpb.Record
		if size == 0 || size+padding > uint64(len(data)-8) || proto.Unmarshal(data[8:8+size], &record) != nil {
			break
		}
		if data = data[8+size+padding:]; record.GetType() != wal.CrcType {
			crc = crc32.Update(crc, crc32.MakeTable(crc32.Castagnoli), record.GetData())
		}
		encoded, _ := proto.Marshal(&walpb.Record{Type: record.Type, Crc: &crc, Data: record.GetData()})
		mended = append(binary.LittleEndian.AppendUint64(mended, uint64(len(encoded))), encoded...)
	}
	return append(mended, data...)
}

func FuzzWAL(f *testing.F) {
	w := newWorkload(f, 111, 1, 20)
	w.write(200)
	w.members[0].Stop()
	for _, path := range w.members[0].WALFiles()[:3] {
		data, err := os.ReadFile(path)
		must(f, err)
		f.Add(data, false)
		f.Add(data, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, mend bool) {
		if mend {
			data = mendChecksums(data)
		}
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "0000000000000000-0000000000000000.wal"), data, 0o600))
		p := open(t, nil, dir)
		var last past.Change
		_, err := p.Changes(t.Context(), past.Query{}, func(c past.Change) error {
			if c.ModRevision < last.ModRevision || c.ModRevision < 2 {
				t.Fatalf("revision %d follows %d", c.ModRevision, last.ModRevision)
			}
			last = c
			_, copyErr := p.Copy(t.Context(), c.Key, c.ModRevision-1)
			_, timeErr := p.TimeOf(t.Context(), c.ModRevision)
			return errors.Join(copyErr, timeErr)
		})
		must(t, err)
		if r, err := p.Reconstruct(t.Context(), last.ModRevision); err == nil {
			dump(t, r)
		} else if !errors.Is(err, past.ErrGap) && !errors.Is(err, etcdstore.ErrFutureRevision) {
			t.Fatal(err)
		}
	})
}
