package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// ErrRunning means that another process records to the same place, from the same state folder.
var ErrRunning = errors.New("another recorder is running")

// DefaultPlace is the archive's folder if none is named.
func DefaultPlace(stateDir string) string { return filepath.Join(stateDir, "archive") }

const homes, placeFile = "record", "place"

// Folders are those on this machine that are recorded to from a state folder.
func Folders(stateDir string) (folders []string) {
	places := []string{DefaultPlace(stateDir)}
	entries, _ := os.ReadDir(filepath.Join(stateDir, homes)) // there may be none
	for _, entry := range entries {
		if to, err := os.ReadFile(filepath.Join(stateDir, homes, entry.Name(), placeFile)); err == nil && string(to) != places[0] {
			places = append(places, string(to))
		}
	}
	for _, to := range places {
		if _, err := os.Stat(filepath.Join(to, archive.Folder)); err == nil && !place.IsBucket(to) {
			folders = append(folders, to)
		}
	}
	return folders
}

// home is a recorder's own folder. Nothing in it is needed to read the archive, but for what waits in the spool.
type home struct {
	dir  string
	lock *os.File
}

func openHome(disk durable.FS, stateDir, to string) (*home, error) {
	h := &home{dir: filepath.Join(stateDir, homes, archive.SumOf(sha256.Sum256([]byte(to))))}
	err := durable.MkdirAll(disk, h.dir)
	if err == nil {
		h.lock, err = os.Open(h.dir)
	}
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(h.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = fmt.Errorf("%w for %s, with the state folder %s", ErrRunning, to, stateDir)
	} else if err == nil {
		err = replaceFile(filepath.Join(h.dir, placeFile), []byte(to), 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *home) Close() error { return h.lock.Close() }

func (h *home) spool() string { return filepath.Join(h.dir, "spool", archive.Folder) }

// mark is how far the recorder has got. It is saved after the file that it speaks of, so it may lag, and never leads.
type mark struct {
	Version  int            `json:"version"`
	Run      string         `json:"run"`
	Revision int64          `json:"revision"`
	Digest   archive.Digest `json:"digest"`
	// Seen is a time at which etcd had no later revision.
	Seen         time.Time `json:"seen"`
	BaseRevision int64     `json:"baseRevision"`
	BaseTime     time.Time `json:"baseTime"`
	// SealedTo is the fingerprint of the recipients.
	SealedTo string `json:"sealedTo"`
}

// loadMark gives the zero mark for one that cannot be used, which costs no more than a new base.
func (h *home) loadMark() (m mark) {
	content, err := os.ReadFile(filepath.Join(h.dir, "mark.json"))
	if err != nil || json.Unmarshal(content, &m) != nil || m.Version != archive.Version {
		return mark{}
	}
	return m
}

func (h *home) saveMark(m mark) error {
	m.Version = archive.Version
	content, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(h.dir, "mark.json"), content, 0o600)
}

// loadLedger gives nil if there is none that can be read.
func (h *home) loadLedger() *archive.Ledger {
	content, err := os.ReadFile(filepath.Join(h.dir, "ledger"))
	var ledger archive.Ledger
	if err != nil || gob.NewDecoder(s2.NewReader(bytes.NewReader(content))).Decode(&ledger) != nil || ledger.Keys == nil {
		return nil
	}
	return &ledger
}

func (h *home) saveLedger(ledger *archive.Ledger) error {
	var content bytes.Buffer
	packing := s2.NewWriter(&content, s2.WriterConcurrency(1))
	if err := errors.Join(gob.NewEncoder(packing).Encode(ledger), packing.Close()); err != nil {
		return err
	}
	return replaceFile(filepath.Join(h.dir, "ledger"), content.Bytes(), 0o600)
}

// lastPut is a key that was written at a ledger's revision, or empty if that only deleted.
func lastPut(ledger *archive.Ledger) string {
	for key, entry := range ledger.Keys {
		if entry.ModRevision == ledger.Revision {
			return key
		}
	}
	return ""
}
