package archive

import (
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// blockSize is how much is compressed together, and so how much is unpacked to read one event.
const blockSize = 1 << 20

// Tick dates the revisions after the tick before it, up to Revision. Earliest is zero if it is not known.
type Tick struct {
	Revision         int64
	Earliest, Latest time.Time
}

// Batch is the events of whole revisions, up to that of its tick.
type Batch struct {
	Events []etcdstore.Event
	Tick
}

// Block is the events of whole revisions, as one zstd frame.
type Block struct {
	After, Until int64
	frame        []byte
	// keys are those that it changes. True means that it creates or deletes the key.
	keys   map[string]bool
	ticks  []Tick
	leases map[int64]bool
}

// Size is how many bytes it takes in a file.
func (b *Block) Size() int { return len(b.frame) }

// Packer cuts batches into blocks.
type Packer struct {
	// Blocks are those that are closed. The caller takes them away.
	Blocks []*Block

	encoder *zstd.Encoder
	reached int64
	open    *Block
	content []byte
}

func encoderAt(level zstd.EncoderLevel) func() *zstd.Encoder {
	return sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2*blockSize), zstd.WithZeroFrames(true)) // the options are valid
		return encoder
	})
}

var quickEncoder, tightEncoder = encoderAt(zstd.SpeedFastest), encoderAt(zstd.SpeedDefault)

// NewPacker starts after a revision. lasting means that its blocks are worth compressing well.
func NewPacker(after int64, lasting bool) *Packer {
	if lasting {
		return &Packer{reached: after, encoder: tightEncoder()}
	}
	return &Packer{reached: after, encoder: quickEncoder()}
}

// Add takes the next batch.
func (p *Packer) Add(batch Batch) (err error) {
	for i, e := range batch.Events {
		if len(p.content) >= blockSize && i > 0 && batch.Events[i-1].ModRevision < e.ModRevision {
			p.reach(Tick{batch.Events[i-1].ModRevision, batch.Earliest, batch.Latest})
			p.Cut()
		}
		block := p.block()
		block.keys[e.Key] = block.keys[e.Key] || IsTurn(e)
		if e.Lease != 0 {
			block.leases[e.Lease] = true
		}
		// Messages that follow each other read as one, with all their events.
		message := &etcdserverpb.WatchResponse{Events: []*mvccpb.Event{toWire(e)}}
		if p.content, err = (proto.MarshalOptions{}).MarshalAppend(p.content, message); err != nil {
			return err
		}
	}
	if p.reach(batch.Tick); len(p.content) >= blockSize {
		p.Cut()
	}
	return nil
}

// IsTurn reports whether an event creates or deletes its key.
func IsTurn(e etcdstore.Event) bool { return e.Deleted || e.CreateRevision == e.ModRevision }

func (p *Packer) block() *Block {
	if p.open == nil {
		p.open = &Block{After: p.reached, keys: map[string]bool{}, leases: map[int64]bool{}}
	}
	return p.open
}

// reach joins ticks that start together and end within a short time of that, so that a burst adds few.
func (p *Packer) reach(tick Tick) {
	const joined = 300 * time.Millisecond
	block := p.block()
	block.Until, p.reached = tick.Revision, tick.Revision
	if n := len(block.ticks) - 1; n >= 0 && block.ticks[n].Earliest.Equal(tick.Earliest) &&
		(block.ticks[n].Latest.Equal(tick.Latest) || tick.Latest.Sub(tick.Earliest) < joined) {
		block.ticks = block.ticks[:n]
	}
	block.ticks = append(block.ticks, tick)
}

// Cut closes the block that is open, if there is one.
func (p *Packer) Cut() {
	if p.open != nil {
		p.open.frame = slices.Clone(p.encoder.EncodeAll(p.content, nil))
		p.Blocks = append(p.Blocks, p.open)
		p.open, p.content = nil, p.content[:0]
	}
}

func toWire(e etcdstore.Event) *mvccpb.Event {
	event := &mvccpb.Event{Kv: &mvccpb.KeyValue{
		Key: []byte(e.Key), Value: e.Value, CreateRevision: e.CreateRevision, ModRevision: e.ModRevision, Version: e.Version, Lease: e.Lease,
	}}
	if e.Deleted {
		event.Type = mvccpb.DELETE
	}
	return event
}

// mostUnpacked bounds a frame. One revision is never split, and may delete millions of keys.
const mostUnpacked = 1 << 30

var decoder = sync.OnceValue(func() *zstd.Decoder {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(mostUnpacked)) // the option is valid
	return decoder
})

func decodeBlock(frame []byte) ([]etcdstore.Event, error) {
	content, err := decoder().DecodeAll(frame, nil)
	if err != nil {
		return nil, err
	}
	var message etcdserverpb.WatchResponse
	if err := proto.Unmarshal(content, &message); err != nil {
		return nil, err
	}
	events := make([]etcdstore.Event, len(message.Events))
	for i, e := range message.Events {
		kv := e.GetKv()
		events[i] = etcdstore.Event{Deleted: e.GetType() == mvccpb.DELETE, KeyValue: etcdstore.KeyValue{
			Key: string(kv.GetKey()), Value: kv.GetValue(), CreateRevision: kv.GetCreateRevision(), ModRevision: kv.GetModRevision(),
			Version: kv.GetVersion(), Lease: kv.GetLease(),
		}}
	}
	return events, nil
}
