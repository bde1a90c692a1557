package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

const (
	logName = "audit.jsonl"
	// The head file names the newest record, since a chain cannot show that its own end is missing.
	headName = "audit.head"
)

type recordRef struct {
	Sequence int    `json:"sequence"`
	Hash     string `json:"hash"`
}

// Log is the audit log as it was read.
type Log struct {
	// Records are those that match their own hash.
	Records []Record
	// Damage lists every sign that the log was edited, cut or reordered.
	Damage []string
	// Torn is the length of a last line that a crash cut short. That is not damage: no change is made until its record is whole.
	Torn int

	dir  string
	head recordRef
	// end is where the next record goes, and unterminated is set if a line break must come first.
	end          int64
	unterminated bool
}

// Read reads the log in dir. A folder without one has an empty log.
func Read(dir string) (*Log, error) {
	// The head comes first: a run that is appending writes it last.
	headFile, err := readOptional(filepath.Join(dir, headName))
	if err != nil {
		return nil, err
	}
	content, err := readOptional(filepath.Join(dir, logName))
	if err != nil {
		return nil, err
	}
	log, err := parse(content, headFile)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, logName), err)
	}
	log.dir = dir
	return log, nil
}

func readOptional(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the audit log: %w", err)
	}
	return content, nil
}

func parse(content, headFile []byte) (*Log, error) {
	l := &Log{end: int64(len(content)), unterminated: len(content) > 0 && content[len(content)-1] != '\n'}
	var number, offset, badTail int
	for line := range bytes.Lines(content) {
		number, offset = number+1, offset+len(line)
		r, err := parseRecord(bytes.TrimSuffix(line, []byte("\n")))
		switch {
		case errors.Is(err, errNewerFormat):
			return nil, fmt.Errorf("line %d %w", number, err)
		case err != nil && offset == len(content) && l.unterminated:
			badTail = len(line)
		case err != nil:
			l.damagef("line %d %v", number, err)
		default:
			if r.Previous != l.head.Hash || r.Sequence != l.head.Sequence+1 {
				l.damagef("line %d is record %d, and does not follow the record before it: records have been removed, altered or reordered", number, r.Sequence)
			}
			l.Records, l.head = append(l.Records, r), recordRef{r.Sequence, r.Hash}
		}
	}
	if l.checkHead(headFile) && badTail > 0 {
		l.Torn, l.end, l.unterminated = badTail, l.end-int64(badTail), false
	}
	return l, nil
}

// checkHead reports whether the log has every record that was ever confirmed.
func (l *Log) checkHead(headFile []byte) bool {
	var confirmed recordRef
	switch {
	case headFile == nil && l.confirmedAny():
		l.damagef("%s is missing, so nothing shows whether the log's end was cut off", headName)
	case headFile == nil:
	case json.Unmarshal(headFile, &confirmed) != nil:
		l.damagef("%s cannot be read, so nothing shows whether the log's end was cut off", headName)
	case !slices.ContainsFunc(l.Records, func(r Record) bool { return r.Hash == confirmed.Hash }):
		l.damagef("the log has been cut or rewritten: it lacks record %d, which %s names", confirmed.Sequence, headName)
		// New records are chained to the lost one, so that the gap stays visible.
		l.head = confirmed
		return false
	}
	return true
}

// confirmedAny reports whether a head file must have been written at some time. No run changes etcd before it has written one.
func (l *Log) confirmedAny() bool {
	return slices.ContainsFunc(l.Records, func(r Record) bool { return r.Applied > 0 })
}

func (l *Log) damagef(format string, args ...any) {
	l.Damage = append(l.Damage, fmt.Sprintf(format, args...))
}

// Head is the hash that the next record will follow. It is empty for an empty log.
func (l *Log) Head() string { return l.head.Hash }

// Append adds a record and syncs it. The caller must hold the state folder's lock.
// Damage does not stop it: an outage is no time to repair a log, and the damage stays evident.
func (l *Log) Append(disk durable.FS, r Record) error {
	r.Version, r.Sequence, r.Previous, r.Time = formatVersion, l.head.Sequence+1, l.head.Hash, time.Now().UTC().Truncate(time.Millisecond)
	line, err := r.seal()
	if err != nil {
		return err
	}
	if l.unterminated {
		line = append([]byte("\n"), line...)
	}
	if err := durable.Append(disk, filepath.Join(l.dir, logName), l.end, line); err != nil {
		return fmt.Errorf("writing the audit log: %w", err)
	}
	l.Records, l.head = append(l.Records, r), recordRef{r.Sequence, r.Hash}
	l.end, l.unterminated, l.Torn = l.end+int64(len(line)), false, 0
	err = durable.Write(disk, filepath.Join(l.dir, headName), func(w io.Writer) error { return json.NewEncoder(w).Encode(l.head) }, nil)
	if err != nil {
		return fmt.Errorf("writing the audit log's head: %w", err)
	}
	return nil
}
