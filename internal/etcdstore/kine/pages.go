package kine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
)

// SQLite stops at the first damaged page, so salvage reads the pages itself. The format is that of https://sqlite.org/fileformat2.html.

const (
	headerSize      = 100
	defaultPageSize = 4096
	minUsable       = 480
	// tableRoot is the root page of the first table that was made, which is kine's.
	tableRoot = 2
)

var sqliteMagic = []byte("SQLite format 3\x00")

// pageFile gives each page of a database as of its last commit.
type pageFile struct {
	file, log *os.File
	// size is a page's, and usable that without the bytes which are reserved at its end.
	size, usable int
	// count is how many pages the database has, and inFile how many its file holds.
	count, inFile uint32
	// inLog has the offset of each page whose newest copy is in the write-ahead log.
	inLog map[uint32]int64
	// headless means that the file's header is gone, though the log may have a copy. truncated means that pages are missing at the end.
	headless, truncated bool
	// logBroken means that the log has commits after a frame that is damaged. SQLite drops those silently.
	logBroken bool
}

func openPages(path string) (_ *pageFile, err error) {
	p := &pageFile{size: defaultPageSize, inLog: map[uint32]int64{}}
	if p.file, err = os.Open(path); err != nil {
		return nil, err
	}
	if p.log, err = os.Open(path + "-wal"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, p.file.Close())
	}
	if err := p.measure(); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

func (p *pageFile) close() error {
	if p.log == nil {
		return p.file.Close()
	}
	return errors.Join(p.file.Close(), p.log.Close())
}

func (p *pageFile) measure() error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	header := make([]byte, headerSize)
	_, _ = p.file.ReadAt(header, 0) // a short file has no header
	p.headless = !bytes.HasPrefix(header, sqliteMagic)
	if size := int(header[16])<<8 | int(header[17])<<16; !p.headless && size >= 512 && size&(size-1) == 0 {
		p.size = size
	}
	p.usable = p.size
	p.inFile = uint32(info.Size() / int64(p.size))
	declared := p.readLog()
	// The header's newest copy may be in the log, so it is read again.
	p.count = slices.Max(append(slices.Collect(maps.Keys(p.inLog)), p.inFile))
	if header = p.page(1); bytes.HasPrefix(header, sqliteMagic) {
		p.usable = max(p.size-int(header[20]), minUsable)
		declared = cmp.Or(declared, binary.BigEndian.Uint32(header[28:]))
	}
	p.truncated = declared > p.count
	// Pages beyond the end that a commit in the log gives are left from before the database shrank.
	if len(p.inLog) > 0 {
		p.count = min(p.count, declared)
	}
	return nil
}

// numbers lists the pages that are stored, in order.
func (p *pageFile) numbers() (numbers []uint32) {
	for number := range min(p.inFile, p.count) {
		numbers = append(numbers, number+1)
	}
	numbers = slices.AppendSeq(numbers, maps.Keys(p.inLog))
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// readLog takes the frames up to the last commit whose checksums hold. It returns the number of pages after that, or 0.
func (p *pageFile) readLog() (count uint32) {
	const logHeader, frameHeader = 32, 24
	header := make([]byte, logHeader)
	if p.log == nil {
		return 0
	} else if n, _ := p.log.ReadAt(header, 0); n < logHeader {
		return 0
	}
	if binary.BigEndian.Uint32(header)&^1 != 0x377f0682 || int(binary.BigEndian.Uint32(header[8:])) != p.size {
		p.logBroken = true
		return 0
	}
	sum := logSum{order: binary.LittleEndian}
	if header[3]&1 == 1 {
		sum.order = binary.BigEndian
	}
	sum.add(header[:24])
	frame, pending := make([]byte, frameHeader+p.size), map[uint32]int64{}
	intact, commitsAfter := true, 0
	for offset := int64(logHeader); ; offset += int64(len(frame)) {
		if _, err := p.log.ReadAt(frame, offset); errors.Is(err, io.EOF) {
			break
		}
		// A frame with other salts is left from before the log was last started again.
		current := bytes.Equal(frame[8:16], header[16:24])
		// Only the last frame of a commit has the database's size.
		pagesAfter := binary.BigEndian.Uint32(frame[4:])
		sum.add(frame[:8])
		sum.add(frame[frameHeader:])
		intact = intact && current && sum.matches(frame[16:])
		if !intact {
			if current && pagesAfter > 0 {
				commitsAfter++
			}
			continue
		}
		pending[binary.BigEndian.Uint32(frame)] = offset + frameHeader
		if pagesAfter > 0 {
			maps.Copy(p.inLog, pending)
			clear(pending)
			count = pagesAfter
		}
	}
	// A crash tears at most the last commit.
	p.logBroken = commitsAfter > 1
	return count
}

// logSum is the running checksum of a write-ahead log.
type logSum struct {
	order         binary.ByteOrder
	first, second uint32
}

func (s *logSum) add(data []byte) {
	for words := range slices.Chunk(data, 8) {
		s.first += s.order.Uint32(words) + s.second
		s.second += s.order.Uint32(words[4:]) + s.first
	}
}

func (s *logSum) matches(stored []byte) bool {
	return binary.BigEndian.Uint32(stored) == s.first && binary.BigEndian.Uint32(stored[4:]) == s.second
}

// page is nil if there is no such page, or if the disk cannot read it. Pages are numbered from 1.
func (p *pageFile) page(number uint32) []byte {
	if number == 0 || number > p.count {
		return nil
	}
	file, offset := p.file, int64(number-1)*int64(p.size)
	if inLog, found := p.inLog[number]; found {
		file, offset = p.log, inLog
	}
	page := make([]byte, p.size)
	if _, err := file.ReadAt(page, offset); err != nil {
		return nil
	}
	return page[:p.usable]
}

// freePages reads the list of unused pages, which still hold rows that compaction has removed. whole is false if that list is damaged.
func (p *pageFile) freePages() (free map[uint32]bool, whole bool) {
	free = map[uint32]bool{}
	header := p.page(1)
	if !bytes.HasPrefix(header, sqliteMagic) {
		return free, false
	}
	for number := binary.BigEndian.Uint32(header[32:]); number != 0 && !free[number]; {
		trunk := p.page(number)
		if trunk == nil {
			return free, false
		}
		free[number] = true
		for i := range min(int(binary.BigEndian.Uint32(trunk[4:])), len(trunk)/4-2) {
			free[binary.BigEndian.Uint32(trunk[8+4*i:])] = true
		}
		number = binary.BigEndian.Uint32(trunk)
	}
	return free, len(free) == int(binary.BigEndian.Uint32(header[36:])) && !free[0]
}
