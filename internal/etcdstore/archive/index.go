package archive

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// MaxBlocks is the most that one file holds, as its index has a bit for each.
const MaxBlocks = 64

// skippable starts a frame that zstd passes over.
const skippable = 0x184d2a5e

// blockSet has one bit for each block of a file.
type blockSet uint64

// index says what is where in a file of events.
type index struct {
	run    string
	after  int64
	blocks []blockPlace
	ticks  []Tick
	leases map[int64]int64
	// keys are in order.
	keys []indexedKey
	// weight is about how much memory it takes.
	weight int
}

type blockPlace struct{ until, offset, size int64 }

// indexedKey has the blocks that change a key, and those of them that create or delete it.
type indexedKey struct {
	key            string
	changes, turns blockSet
}

// WriteEvents writes blocks that follow each other as one file. ttl gives a lease's time to live in seconds, or 0 if that is not known.
func WriteEvents(w io.Writer, run string, blocks []*Block, ttl func(lease int64) int64) error {
	for _, block := range blocks {
		if _, err := w.Write(block.frame); err != nil {
			return err
		}
	}
	packed := tightEncoder().EncodeAll(encodeIndex(run, blocks, ttl), nil)
	frame := binary.LittleEndian.AppendUint32(nil, skippable)
	frame = binary.LittleEndian.AppendUint32(frame, uint32(len(packed)+4))
	frame = append(frame, packed...)
	frame = binary.LittleEndian.AppendUint32(frame, uint32(len(packed)))
	_, err := w.Write(frame)
	return err
}

// EventsFile is what the name of a file with those blocks says, but for its sum.
func EventsFile(blocks []*Block) File {
	last := blocks[len(blocks)-1]
	return File{Kind: Events, First: blocks[0].After + 1, Last: last.Until, Time: time.UnixMilli(roundUp(last.ticks[len(last.ticks)-1].Latest))}
}

func roundUp(t time.Time) int64 { return t.Add(time.Millisecond - 1).UnixMilli() }

// numbers writes the varints and strings of an index.
type numbers []byte

func (n *numbers) add(values ...int64) {
	for _, value := range values {
		*n = binary.AppendVarint(*n, value)
	}
}

func (n *numbers) addText(text string) {
	n.add(int64(len(text)))
	*n = append(*n, text...)
}

func encodeIndex(run string, blocks []*Block, ttl func(int64) int64) []byte {
	var out numbers
	var ticks []Tick
	keys, leases := map[string]indexedKey{}, map[int64]int64{}
	out.addText(run)
	out.add(blocks[0].After, int64(len(blocks)))
	for i, block := range blocks {
		out.add(block.Until, int64(block.Size()))
		ticks = append(ticks, block.ticks...)
		for key, turn := range block.keys {
			entry := keys[key]
			if entry.changes |= 1 << i; turn {
				entry.turns |= 1 << i
			}
			keys[key] = entry
		}
		for lease := range block.leases {
			if seconds := ttl(lease); seconds > 0 {
				leases[lease] = seconds
			}
		}
	}
	out.add(int64(len(ticks)))
	var revision, latest int64
	for _, tick := range ticks {
		width := int64(-1)
		if !tick.Earliest.IsZero() {
			width = max(roundUp(tick.Latest)-tick.Earliest.UnixMilli(), 0)
		}
		out.add(tick.Revision-revision, roundUp(tick.Latest)-latest, width)
		revision, latest = tick.Revision, roundUp(tick.Latest)
	}
	out.add(int64(len(leases)))
	for _, lease := range slices.Sorted(maps.Keys(leases)) {
		out.add(lease, leases[lease])
	}
	out.add(int64(len(keys)))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		out.addText(key)
		out.add(int64(keys[key].changes), int64(keys[key].turns))
	}
	return out
}

var errIndex = errors.New("its index cannot be read")

// numberReader gives zeros once it has met an error.
type numberReader struct {
	bytes []byte
	// text is the same as a string, of which every key is a part.
	text   string
	at     int
	broken bool
}

func (r *numberReader) next() int64 {
	value, size := binary.Varint(r.bytes[r.at:])
	if size <= 0 {
		r.broken = true
		return 0
	}
	r.at += size
	return value
}

// count is a number of things, each of which takes at least a byte.
func (r *numberReader) count() int {
	count := r.next()
	if r.broken || count < 0 || count > int64(len(r.bytes)-r.at) {
		r.broken = true
		return 0
	}
	return int(count)
}

func (r *numberReader) nextText() string {
	size := r.count()
	r.at += size
	return r.text[r.at-size : r.at]
}

// readIndex reads the frame at the end of a file's content.
func readIndex(content *io.SectionReader) (*index, error) {
	var length [4]byte
	if content.Size() < 12 {
		return nil, errIndex
	}
	if _, err := content.ReadAt(length[:], content.Size()-4); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	start := content.Size() - 4 - int64(binary.LittleEndian.Uint32(length[:]))
	if start < 8 {
		return nil, errIndex
	}
	packed := make([]byte, content.Size()-4-start)
	if _, err := content.ReadAt(packed, start); err != nil {
		return nil, err
	}
	encoded, err := decoder().DecodeAll(packed, nil)
	if err != nil {
		return nil, errIndex
	}
	return decodeIndex(encoded, start-8)
}

func decodeIndex(encoded []byte, blocksEnd int64) (*index, error) {
	in := &numberReader{bytes: encoded, text: string(encoded)}
	x := &index{run: in.nextText(), after: in.next(), leases: map[int64]int64{}}
	var offset, revision, latest int64
	reached := x.after
	for range in.count() {
		block := blockPlace{until: in.next(), offset: offset, size: int64(uint32(in.next()))}
		in.broken = in.broken || block.until <= reached
		reached = block.until
		x.blocks = append(x.blocks, block)
		offset += block.size
	}
	for range in.count() {
		revision += in.next()
		latest += in.next()
		tick := Tick{Revision: revision, Latest: time.UnixMilli(latest).UTC()}
		if width := in.next(); width >= 0 {
			tick.Earliest = time.UnixMilli(latest - width).UTC()
		}
		x.ticks = append(x.ticks, tick)
	}
	for range in.count() {
		lease := in.next()
		x.leases[lease] = in.next()
	}
	x.keys = make([]indexedKey, in.count())
	for i := range x.keys {
		x.keys[i] = indexedKey{key: in.nextText(), changes: blockSet(in.next()), turns: blockSet(in.next())}
	}
	if in.broken || offset != blocksEnd || len(x.ticks) == 0 || len(x.blocks) == 0 || len(x.blocks) > MaxBlocks || revision != reached {
		return nil, errIndex
	}
	x.weight = len(encoded) + 32*len(x.keys) + 56*len(x.ticks)
	return x, nil
}

// keysIn are those of a span.
func (x *index) keysIn(span etcdstore.Span) []indexedKey {
	from, _ := slices.BinarySearchFunc(x.keys, span.From, func(k indexedKey, key string) int { return strings.Compare(k.key, key) })
	keys := x.keys[from:]
	return keys[:sort.Search(len(keys), func(i int) bool { return !span.Contains(keys[i].key) })]
}

// blocksOf are those that have revisions after one, up to another.
func (x *index) blocksOf(after, until int64) (set blockSet) {
	start := x.after
	for i, block := range x.blocks {
		if block.until > after && start < until {
			set |= 1 << i
		}
		start = block.until
	}
	return set
}
