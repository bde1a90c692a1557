package archive

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

func FuzzIndex(f *testing.F) {
	packer := NewPacker(1, true)
	put := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: "/a", Value: []byte("b"), CreateRevision: 2, ModRevision: 2, Version: 1, Lease: 7}}
	if err := packer.Add(Batch{Events: []etcdstore.Event{put}, Tick: Tick{Revision: 2, Latest: time.Unix(1e9, 0)}}); err != nil {
		f.Fatal(err)
	}
	packer.Cut()
	f.Add(encodeIndex("run", packer.Blocks, func(int64) int64 { return 60 }), int64(packer.Blocks[0].Size()))
	f.Fuzz(func(t *testing.T, encoded []byte, blocksEnd int64) {
		_, _ = readIndex(io.NewSectionReader(bytes.NewReader(encoded), 0, int64(len(encoded))))
		x, err := decodeIndex(encoded, blocksEnd)
		if err != nil {
			return
		}
		reached := x.after
		for _, block := range x.blocks {
			if block.until <= reached || block.offset+block.size > blocksEnd {
				t.Fatalf("it takes the blocks %+v after revision %d", x.blocks, x.after)
			}
			reached = block.until
		}
		if len(x.ticks) == 0 {
			t.Fatal("it takes an index with no tick")
		}
	})
}
