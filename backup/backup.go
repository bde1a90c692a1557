// Package backup keeps what is needed to take a change back: snapshots of all of etcd, and the exact
// bytes of each key that an operation changes. docs/formats.md describes the files.
//
// A backup is one or more parts. Each is written once and never modified, and is trusted only
// through its hash in the audit log.
package backup

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
)

const formatVersion = 1

// ErrDamaged means that a part is missing, or is not the file that the audit log vouches for.
var ErrDamaged = errors.New("the backup is damaged")

// Action is what an operation does to a key.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
)

// Entry is one intended change of one key. It may or may not have been made.
type Entry struct {
	Action Action
	Key    string
	UID    types.UID
	// Before is nil for a create. After is nil for a delete, and has no revisions.
	Before, After *etcdstore.KeyValue
	// Again is set if the operation had already changed this key when it wrote the entry.
	Again bool
	// Ownerless is set if the object's owners were already gone.
	Ownerless bool
	// Whole is set if After lacks the object's owner references. It is the value with them.
	Whole []byte
	// Attaches is set if the entry only puts back the references that an earlier one left out.
	Attaches bool
}

// Header is the first line of a part.
type Header struct {
	Version   int       `json:"version"`
	Operation string    `json:"operation"`
	Cluster   types.UID `json:"cluster"`
	// Revision is the one at which every Before was read.
	Revision int64 `json:"revision"`
}

type entryLine struct {
	Action Action `json:"action"`
	Key    string `json:"key"`
	// RawKey is set only if the key is not UTF-8, which JSON cannot hold.
	RawKey    []byte     `json:"rawKey,omitempty"`
	UID       types.UID  `json:"uid,omitempty"`
	Before    *valueLine `json:"before,omitempty"`
	After     *valueLine `json:"after,omitempty"`
	Again     bool       `json:"again,omitempty"`
	Ownerless bool       `json:"ownerless,omitempty"`
	Whole     []byte     `json:"whole,omitempty"`
	Attaches  bool       `json:"attaches,omitempty"`
}

type valueLine struct {
	Value          []byte `json:"value"`
	CreateRevision int64  `json:"createRevision,omitempty"`
	ModRevision    int64  `json:"modRevision,omitempty"`
	Version        int64  `json:"version,omitempty"`
	// Lease is in hexadecimal, as etcdctl takes it. As a number, jq would round it.
	Lease string `json:"lease"`
}

func toLine(kv *etcdstore.KeyValue) *valueLine {
	if kv == nil {
		return nil
	}
	line := &valueLine{kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, strconv.FormatInt(kv.Lease, 16)}
	if line.Value == nil {
		line.Value = []byte{} // "" rather than null
	}
	return line
}

func (v *valueLine) keyValue(key string) (*etcdstore.KeyValue, error) {
	if v == nil {
		return nil, nil
	}
	lease, err := strconv.ParseInt(v.Lease, 16, 64)
	return &etcdstore.KeyValue{Key: key, Value: v.Value, CreateRevision: v.CreateRevision, ModRevision: v.ModRevision, Version: v.Version, Lease: lease}, err
}

// WritePart writes the entries that fill adds, syncs them and reads them back. It returns the file's SHA-256.
func WritePart(disk durable.FS, path string, header Header, fill func(add func(Entry) error) error) (string, error) {
	sum := sha256.New()
	header.Version = formatVersion
	digest := func() string { return hex.EncodeToString(sum.Sum(nil)) }
	err := durable.Write(disk, path, func(w io.Writer) error {
		encoder := json.NewEncoder(io.MultiWriter(w, sum))
		if err := encoder.Encode(header); err != nil {
			return err
		}
		return fill(func(e Entry) error {
			line := entryLine{
				Action: e.Action, Key: e.Key, UID: e.UID, Before: toLine(e.Before), After: toLine(e.After),
				Again: e.Again, Ownerless: e.Ownerless, Whole: e.Whole, Attaches: e.Attaches,
			}
			if !utf8.ValidString(e.Key) {
				line.RawKey = []byte(e.Key)
			}
			return encoder.Encode(line)
		})
	}, func(temporary string) error {
		return ReadPart(temporary, digest(), func(Entry) {})
	})
	if err != nil {
		return "", fmt.Errorf("writing the backup: %w", err)
	}
	return digest(), nil
}

// ReadPart visits a part's entries. They are to be trusted only if it then returns nil.
func ReadPart(path, wantSHA256 string, visit func(Entry)) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer func() { _ = file.Close() }()
	sum := sha256.New()
	content := io.TeeReader(file, sum)
	parseErr := parsePart(content, visit)
	if _, err := io.Copy(io.Discard, content); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != wantSHA256 {
		return fmt.Errorf("%w: %s has the SHA-256 %s, and the audit log says %s", ErrDamaged, path, got, wantSHA256)
	}
	if parseErr != nil {
		return fmt.Errorf("%s: %w", path, parseErr)
	}
	return nil
}

func parsePart(content io.Reader, visit func(Entry)) error {
	lines := bufio.NewScanner(content)
	lines.Buffer(make([]byte, 1<<20), math.MaxInt)
	var header Header
	lines.Scan() // an empty file fails as an empty line
	if err := cmp.Or(lines.Err(), json.Unmarshal(lines.Bytes(), &header)); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if header.Version != formatVersion {
		return fmt.Errorf("the backup has format version %d, and this build reads version %d: use a newer etcdrescue", header.Version, formatVersion)
	}
	for lines.Scan() {
		var line entryLine
		if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		entry, err := line.entry()
		if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		visit(entry)
	}
	return lines.Err()
}

func (l entryLine) entry() (Entry, error) {
	e := Entry{Action: l.Action, Key: l.Key, UID: l.UID, Again: l.Again, Ownerless: l.Ownerless, Whole: l.Whole, Attaches: l.Attaches}
	if len(l.RawKey) > 0 {
		e.Key = string(l.RawKey)
	}
	var beforeErr, afterErr error
	e.Before, beforeErr = l.Before.keyValue(e.Key)
	e.After, afterErr = l.After.keyValue(e.Key)
	known := e.Action == Create || e.Action == Update || e.Action == Delete
	if !known || e.Key == "" || (e.Before == nil) != (e.Action == Create) || (e.After == nil) != (e.Action == Delete) {
		return e, fmt.Errorf("the entry for %q is incomplete", e.Key)
	}
	return e, errors.Join(beforeErr, afterErr)
}
