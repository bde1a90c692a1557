package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"sync"

	"filippo.io/age"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// ErrMissing means that a file is damaged or gone. The recording then goes on without it, so asking again shows a gap.
var ErrMissing = errors.New("the archive lacks some of that")

// What a reader keeps in memory, and how much of a file it fetches at a time.
const (
	indexBytes   = 96 << 20
	cachedBlocks = 48
	cachedPieces = 32
	pieceSize    = 256 << 10
)

// Reader reads an archive. It is safe for concurrent use.
type Reader struct {
	options unpack.Options
	// Lost, if not nil, is told of each file that turns out to be damaged or gone. It must not call the reader.
	Lost func(path string, why error)

	mutex   sync.Mutex
	catalog *Catalog
	reels   map[string]*Reel
	lost    map[string]bool
	indexes *simplelru.LRU[string, *index]
	weight  int
	blocks  *simplelru.LRU[partOfFile, []etcdstore.Event]
	pieces  *simplelru.LRU[partOfFile, []byte]
	bases   []*openBase
}

type partOfFile struct {
	path   string
	number int64
}

// Open lists an archive.
func Open(ctx context.Context, root string, options unpack.Options) (*Reader, error) {
	catalog, err := List(ctx, options.Access, root)
	if err != nil {
		return nil, err
	}
	r := &Reader{options: options, catalog: catalog, reels: map[string]*Reel{}, lost: map[string]bool{}}
	// Only a size below 1 is an error.
	r.indexes, _ = simplelru.NewLRU(math.MaxInt, func(_ string, x *index) { r.weight -= x.weight })
	r.blocks, _ = simplelru.NewLRU[partOfFile, []etcdstore.Event](cachedBlocks, nil)
	r.pieces, _ = simplelru.NewLRU[partOfFile, []byte](cachedPieces, nil)
	return r, nil
}

// Catalog is the last listing.
func (r *Reader) Catalog() *Catalog {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.catalog
}

// Recordings read the archive's [Catalog.ReelsOf].
func (r *Reader) Recordings(run string) (recordings []*Recording) {
	for _, reel := range r.Catalog().ReelsOf(run) {
		recordings = append(recordings, &Recording{reader: r, tip: reel.tip, until: reel.Bounds().Until})
	}
	return recordings
}

// Close removes the bases that were unpacked. Values must not be used afterwards.
func (r *Reader) Close() (err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, base := range r.bases {
		err = errors.Join(err, base.Close())
	}
	r.bases = nil
	return err
}

// fileError is a failure to read one file.
type fileError struct {
	File
	err error
}

func (e *fileError) Error() string { return e.Path + ": " + e.err.Error() }
func (e *fileError) Unwrap() error { return e.err }

// blame leaves alone an error that says nothing about the file, such as a bucket's that is down.
func blame(ctx context.Context, f File, err error) error {
	_, ofPlace := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil, ctx.Err() != nil:
		return errors.Join(ctx.Err(), err)
	case errors.Is(err, unpack.ErrIdentity), errors.Is(err, unpack.ErrNoRoom), errors.Is(err, unpack.ErrTooLarge):
		return err
	case ofPlace && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	return &fileError{f, err}
}

// recover lists the archive again, and gives up a file that failed. One that has gone has usually been merged into another.
func (r *Reader) recover(ctx context.Context, failure *fileError) error {
	catalog, err := List(ctx, r.options.Access, r.Catalog().Root)
	if err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	stillListed := slices.ContainsFunc(catalog.Files(), func(f File) bool { return f.Path == failure.Path })
	if stillListed && !r.lost[failure.Path] && r.Lost != nil {
		r.Lost(failure.Path, failure.err)
	}
	r.lost[failure.Path] = true
	for _, run := range catalog.runs {
		run.files = slices.DeleteFunc(run.files, func(f File) bool { return r.lost[f.Path] })
	}
	r.catalog = catalog
	clear(r.reels)
	return nil
}

// content is a file of events, unsealed. The mutex must be held while it is read.
func (r *Reader) content(ctx context.Context, f File) (*io.SectionReader, error) {
	stored := storedFile{ctx, r, f}
	if !f.Sealed {
		return io.NewSectionReader(stored, 0, f.Size), nil
	}
	if len(r.options.Identities) == 0 {
		return nil, fmt.Errorf("%s: %w, and no identity was given", f.Path, unpack.ErrIdentity)
	}
	plain, size, err := age.DecryptReaderAt(stored, f.Size, r.options.Identities...)
	if _, unmatched := errors.AsType[*age.NoIdentityMatchError](err); unmatched {
		return nil, fmt.Errorf("%s: %w, for none of the identities given", f.Path, unpack.ErrIdentity)
	} else if err != nil {
		return nil, err
	}
	return io.NewSectionReader(plain, 0, size), nil
}

// storedFile fetches whole pieces, so that the many small reads of a file cost a bucket few requests.
type storedFile struct {
	ctx    context.Context
	reader *Reader
	File
}

func (f storedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.Size {
			return n, io.EOF
		}
		id := partOfFile{f.Path, at / pieceSize}
		start := id.number * pieceSize
		piece, cached := f.reader.pieces.Get(id)
		if !cached {
			if piece, err = f.reader.options.Access.ReadRange(f.ctx, f.Path, start, min(pieceSize, f.Size-start)); err != nil {
				return n, err
			}
			f.reader.pieces.Add(id, piece)
		}
		n += copy(p[n:], piece[at-start:])
	}
	return n, nil
}

func (r *Reader) index(ctx context.Context, f File) (x *index, _ error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if x, cached := r.indexes.Get(f.Path); cached {
		return x, nil
	}
	content, err := r.content(ctx, f)
	if err == nil {
		x, err = readIndex(content)
	}
	if err == nil && (x.run != f.Run || x.after+1 != f.First || x.blocks[len(x.blocks)-1].until != f.Last) {
		err = errors.New("it is not the file that its name and its folder say")
	}
	if err != nil {
		return nil, blame(ctx, f, err)
	}
	r.indexes.Add(f.Path, x)
	for r.weight += x.weight; r.weight > indexBytes && r.indexes.Len() > 1; {
		r.indexes.RemoveOldest()
	}
	return x, nil
}

// block gives the events in one block of a file, which must not be modified.
func (r *Reader) block(ctx context.Context, f File, x *index, number int) (events []etcdstore.Event, _ error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	id := partOfFile{f.Path, int64(number)}
	if events, cached := r.blocks.Get(id); cached {
		return events, ctx.Err()
	}
	frame := make([]byte, x.blocks[number].size)
	content, err := r.content(ctx, f)
	if err == nil {
		_, err = content.ReadAt(frame, x.blocks[number].offset)
	}
	if err == nil {
		events, err = decodeBlock(frame)
	}
	if err != nil {
		return nil, blame(ctx, f, err)
	}
	r.blocks.Add(id, events)
	return events, ctx.Err()
}
