package kine

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Remains are the newest intact value of each key in a damaged database.
type Remains struct {
	Report etcdstore.SalvageReport
	// Lost are the keys that the indexes name, and that have no intact value since they were last created.
	Lost []string
	// Whole means that no key can be missing, out of date, or back from its deletion.
	Whole bool
	// View has no history.
	View etcdstore.View
}

// HasLostItsHeader reports whether a file that SQLite would not recognise has kine's table all the same.
func HasLostItsHeader(ctx context.Context, path string) bool {
	pages, err := openPages(path)
	if err != nil {
		return false
	}
	defer func() { _ = pages.close() }()
	s := newSalvage(pages)
	return pages.headless && s.walk(ctx, tableRoot, map[uint32]bool{}) == nil && len(s.ids) > 0
}

// Salvage reads a database and its write-ahead log however damaged they are, and changes neither. Its kine must be stopped.
func Salvage(ctx context.Context, path string) (_ *Remains, err error) {
	before := stampOf(path)
	pages, err := openPages(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, pages.close()) }()
	s := newSalvage(pages)
	if err := s.readPages(ctx); err != nil {
		return nil, err
	}
	if len(s.ids) == 0 {
		return nil, etcdstore.ErrNothingIntact
	}
	var problems []string
	if !pages.headless {
		problems = integrityProblems(ctx, path)
	}
	remains, err := s.remains(ctx, problems)
	if stampOf(path) != before {
		return nil, fmt.Errorf("%w: stop the service that runs kine", etcdstore.ErrOverwritten)
	}
	return remains, errors.Join(err, ctx.Err())
}

// stampOf changes with any write to the database or its log.
func stampOf(path string) (stamp string) {
	for _, name := range []string{path, path + "-wal"} {
		if info, err := os.Stat(name); err == nil {
			stamp += fmt.Sprintln(info.Size(), info.ModTime())
		}
	}
	return stamp
}

// integrityProblems is SQLite's own verdict, which also covers damage that costs no row.
func integrityProblems(ctx context.Context, path string) (problems []string) {
	d, err := open(ctx, path, "SQLite")
	if err != nil {
		return []string{err.Error()}
	}
	defer func() { _ = d.Close() }()
	err = d.query(ctx, func(rows *sql.Rows) (bool, error) {
		var text string
		err := rows.Scan(&text)
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "ok" && !strings.HasPrefix(line, "***") {
				problems = append(problems, "SQLite: "+line)
			}
		}
		return true, err
	}, `PRAGMA integrity_check(5)`)
	if err != nil {
		problems = append(problems, err.Error())
	}
	return problems
}

type salvage struct {
	pages *pageFile
	// newest is each name's last intact row, and indexed the last id that an index has for it.
	newest  map[string]etcdstore.Event
	indexed map[string]int64
	// ids are those of the intact rows. torn counts the rows that are not, in pages that can be read.
	ids       []int64
	torn      int
	compacted int64
	// holes is set if the table's tree leads to a page that cannot be read.
	holes bool
}

func newSalvage(pages *pageFile) *salvage {
	return &salvage{pages: pages, newest: map[string]etcdstore.Event{}, indexed: map[string]int64{}}
}

// readPages follows the table's tree, and then takes the pages that nothing led to, such as those under a damaged branch, and the indexes.
// That needs the list of free pages: a row on one of those could bring back a key that was deleted long ago.
func (s *salvage) readPages(ctx context.Context) error {
	seen := map[uint32]bool{}
	if err := s.walk(ctx, tableRoot, seen); err != nil {
		return err
	}
	free, whole := s.pages.freePages()
	if !whole {
		return nil
	}
	for _, number := range s.pages.numbers() {
		if number < tableRoot || seen[number] || free[number] {
			continue
		}
		switch page := s.pages.page(number); kindOf(page) {
		case tableLeaf:
			s.readRows(page) // what is no row of kine's is another table's
		case indexLeaf, indexBranch:
			s.readIndex(page)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (s *salvage) walk(ctx context.Context, root uint32, seen map[uint32]bool) error {
	for pending := []uint32{root}; len(pending) > 0 && ctx.Err() == nil; {
		number := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		page := s.pages.page(number)
		switch kind := kindOf(page); {
		case seen[number], kind != tableLeaf && kind != tableBranch:
			s.holes = true
			continue
		case kind == tableLeaf:
			s.torn += s.readRows(page)
		default:
			cells, whole := cellsOf(page)
			s.holes = s.holes || !whole
			for _, cell := range append(cells, page[8:]) {
				pending = append(pending, binary.BigEndian.Uint32(cell))
			}
		}
		seen[number] = true
	}
	return ctx.Err()
}

// The columns of kine's table. The id is stored as the row's key, and its column is NULL.
const (
	nameColumn = iota + 1
	createdColumn
	deletedColumn
	createRevisionColumn
	previousColumn
	leaseColumn
	valueColumn
	oldValueColumn
	tableColumns
)

// readRows returns how many of a leaf's rows it could not take.
func (s *salvage) readRows(page []byte) (torn int) {
	cells, whole := cellsOf(page)
	if !whole {
		torn++
	}
	for _, cell := range cells {
		size, rest := varint(cell)
		id, rest := varint(rest)
		row := parseRecord(s.pages.payload(tableLeaf, size, rest))
		if len(row) != tableColumns || id <= 0 || !row[nameColumn].isText || slices.ContainsFunc(row[createdColumn:valueColumn], func(f field) bool { return !f.isNumber() }) {
			torn++
			continue
		}
		s.addRow(id, row)
	}
	return torn
}

func (s *salvage) addRow(id int64, row []field) {
	s.ids = append(s.ids, id)
	name := string(row[nameColumn].bytes)
	if name == compactionRow {
		s.compacted = max(s.compacted, row[previousColumn].number)
	}
	if id <= s.newest[name].ModRevision {
		return
	}
	e := etcdstore.Event{Deleted: row[deletedColumn].number != 0}
	e.KeyValue = etcdstore.KeyValue{Key: name, ModRevision: id, CreateRevision: id, Version: 1, Lease: row[leaseColumn].number, Value: bytes.Clone(row[valueColumn].bytes)}
	if row[createdColumn].number == 0 {
		e.CreateRevision, e.Version = row[createRevisionColumn].number, 2
	}
	s.newest[name] = e
}

// readIndex takes the entries of the indexes that start with the name. Every entry ends in its row's id.
func (s *salvage) readIndex(page []byte) {
	cells, _ := cellsOf(page)
	for _, cell := range cells {
		if kindOf(page) == indexBranch {
			cell = cell[4:]
		}
		size, rest := varint(cell)
		if entry := parseRecord(s.pages.payload(indexLeaf, size, rest)); len(entry) >= 2 && entry[0].isText && entry[len(entry)-1].isNumber() {
			name := string(entry[0].bytes)
			s.indexed[name] = max(s.indexed[name], entry[len(entry)-1].number)
		}
	}
}

func (s *salvage) remains(ctx context.Context, damage []string) (_ *Remains, err error) {
	slices.Sort(s.ids)
	r := &Remains{Lost: []string{}, Report: etcdstore.SalvageReport{
		Revision: s.ids[len(s.ids)-1], Records: len(s.ids), Damage: append(s.damage(), damage...), Gaps: []etcdstore.Gap{}, Doubtful: []etcdstore.Doubtful{},
	}}
	for _, name := range slices.Sorted(maps.Keys(s.indexed)) {
		last, found := s.newest[name]
		r.Report.Revision = max(r.Report.Revision, s.indexed[name])
		switch {
		case s.indexed[name] <= last.ModRevision || etcdstore.IsKineBookkeeping(name):
		case !found || last.Deleted:
			r.Lost = append(r.Lost, name)
		default:
			r.Report.Doubtful = append(r.Report.Doubtful, etcdstore.Doubtful{Key: name, Revision: last.ModRevision, Reason: etcdstore.DoubtSuperseded})
		}
	}
	var events []etcdstore.Event
	unindexed := false
	for name, e := range s.newest {
		unindexed = unindexed || s.indexed[name] < e.ModRevision
		if !e.Deleted && !etcdstore.IsKineBookkeeping(name) {
			events = append(events, e)
		}
	}
	slices.SortFunc(events, func(a, b etcdstore.Event) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	// The indexes name every row that is lost, unless they are damaged too.
	switch lostRows := s.holes || s.torn > 0; {
	case lostRows && (unindexed || s.pages.truncated):
		r.Report.Gaps = append(r.Report.Gaps, etcdstore.Gap{From: 1, Missing: s.missingSinceCompaction(r.Report.Revision)})
	case s.pages.logBroken:
		r.Report.Gaps = append(r.Report.Gaps, etcdstore.Gap{From: r.Report.Revision + 1})
	}
	r.Report.Keys = len(events)
	r.Whole = len(r.Lost)+len(r.Report.Doubtful)+len(r.Report.Gaps) == 0
	r.View, err = etcdstore.FileOf(events, r.Report.Revision, r.Report.Revision, etcdstore.Status{Kine: true}).View(ctx, 0)
	return r, err
}

func (s *salvage) damage() []string {
	damage := []string{}
	for _, fault := range []struct {
		found bool
		text  string
	}{
		{s.pages.headless, "its header is gone"},
		{s.pages.truncated, "it is truncated"},
		{s.pages.logBroken, "its write-ahead log is damaged, and the commits after that place are lost"},
		{s.holes, "a page of its table cannot be read"},
		{s.torn > 0, fmt.Sprintf("rows that are torn: %d", s.torn)},
	} {
		if fault.found {
			damage = append(damage, fault.text)
		}
	}
	return damage
}

// missingSinceCompaction counts the ids that have no row. kine leaves none out, but for those that it has compacted.
func (s *salvage) missingSinceCompaction(newest int64) int64 {
	if _, known := s.newest[compactionRow]; !known {
		return 0
	}
	first, _ := slices.BinarySearch(s.ids, s.compacted+1)
	return max(newest-s.compacted-int64(len(s.ids)-first), 0)
}
