// Package audit keeps the log of what was done, by whom and why. docs/formats.md describes the file.
//
// Each record holds the hash of the one before, so an edited, removed or reordered record is found
// out. Whoever can write the folder can also rewrite the whole chain: only a head that is kept
// elsewhere proves otherwise. The log holds keys, and never values.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Version 2 adds what an operation really changed. A log may hold records of both versions.
const formatVersion = 2

// Event is the point in an operation that a record marks.
type Event string

const (
	// Intent is synced before the changes that it lists are made. An operation that meets stragglers, or is resumed, has several.
	Intent Event = "intent"
	// Outcome ends a run, including one that was refused.
	Outcome Event = "outcome"
)

// Status is how a run ended.
type Status string

// The statuses.
const (
	// Done was carried out and verified.
	Done Status = "done"
	// Incomplete did all that it could, and something that was asked for is not so.
	Incomplete Status = "incomplete"
	// Refused changed nothing. So did Failed and Interrupted.
	Refused     Status = "refused"
	Failed      Status = "failed"
	Interrupted Status = "interrupted"
	// Partial changed something, and did not finish.
	Partial Status = "partial"
	// Unknown may have changed something.
	Unknown Status = "unknown"
	// Unfinished is never written: it is an operation whose last intent has no outcome.
	Unfinished Status = "unfinished"
	// Planned is never written: it is a dry run.
	Planned Status = "planned"
)

// Finished reports whether the run reached its end, so that there is nothing to resume.
func (s Status) Finished() bool { return s == Done || s == Incomplete }

// Change is a key, and what is done to it.
type Change struct {
	Action string `json:"action"`
	Key    string `json:"key"`
}

// Objection is a guard, and the key that it objected to.
type Objection struct {
	Guard string `json:"guard"`
	Key   string `json:"key"`
	// Proof is set if the objection was lifted by evidence, such as a node report, rather than by the operator's word.
	Proof string `json:"proof,omitempty"`
}

// Problem is a check's finding on a key.
type Problem struct {
	Check string `json:"check"`
	Key   string `json:"key"`
}

// Transaction is changes that etcd is known to have made.
type Transaction struct {
	// Revision is the one that the transaction made. It is 0 if etcd's reply was lost, and only the result was seen.
	Revision int64    `json:"revision"`
	Changes  []Change `json:"changes"`
}

// File is a file in the operation's folder.
type File struct {
	Name string `json:"name"`
	// SHA256 is given for a backup. A snapshot carries its own.
	SHA256 string `json:"sha256,omitempty"`
}

// Record is one line of the log.
type Record struct {
	Version   int       `json:"version"`
	Sequence  int       `json:"sequence"`
	Time      time.Time `json:"time"`
	Event     Event     `json:"event"`
	Operation string    `json:"operation"`
	// Command displays the request, without the flags that say how to reach etcd or what to accept.
	Command []string `json:"command"`
	// Request is the same as data, in the form of a saved plan's. An intent has it, unless an earlier release wrote that.
	Request json.RawMessage `json:"request,omitempty"`
	Reason  string          `json:"reason"`
	User    string          `json:"user"`
	Host    string          `json:"host"`
	// Cluster is the UID of kube-system.
	Cluster   types.UID `json:"cluster"`
	Endpoints []string  `json:"endpoints"`
	// Etcd is etcd's own cluster ID, in hexadecimal.
	Etcd     string `json:"etcd,omitempty"`
	Revision int64  `json:"revision"`
	// Digest and ApprovedBy are those of a saved plan.
	Digest     string `json:"digest,omitempty"`
	ApprovedBy string `json:"approvedBy,omitempty"`

	// Part counts an operation's intents from 1.
	Part      int         `json:"part,omitempty"`
	Targets   []string    `json:"targets,omitempty"`
	Changes   []Change    `json:"changes,omitempty"`
	Accepted  []Objection `json:"accepted,omitempty"`
	Fenced    []string    `json:"fenced,omitempty"`
	Overwrite bool        `json:"overwrite,omitempty"`
	// Problems are those that broke lists or other objects before the run's first write. An undo may put them back.
	Problems   []Problem `json:"problems,omitempty"`
	Backup     *File     `json:"backup,omitempty"`
	Snapshot   *File     `json:"snapshot,omitempty"`
	NoSnapshot bool      `json:"noSnapshot,omitempty"`
	// Evidence is the path in the state folder of the WALs and backups that were kept for this run.
	Evidence string `json:"evidence,omitempty"`

	Status Status `json:"status,omitempty"`
	// Applied counts the keys that this run is known to have changed.
	Applied int `json:"applied,omitempty"`
	// Made lists those changes, and any that an earlier run turned out to have made. Unsure lists the keys that may have been changed.
	Made   []Transaction `json:"made,omitempty"`
	Unsure []string      `json:"unsure,omitempty"`

	// Removed lists what a prune removed, by its path in the state folder.
	Removed []string `json:"removed,omitempty"`

	Objections []Objection `json:"objections,omitempty"`
	Message    string      `json:"message,omitempty"`

	Previous string `json:"previous"`
	// Hash is the SHA-256 of the line without this field, which comes last.
	Hash string `json:"hash,omitempty"`
}

// NewRecord begins a record in the name of whoever runs this process.
func NewRecord(event Event, operation string, command []string, reason string) Record {
	host, _ := os.Hostname()
	return Record{Event: event, Operation: operation, Command: command, Reason: reason, User: whoAmI(), Host: host}
}

func whoAmI() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if me, err := user.Current(); err == nil {
		name = me.Username
	}
	if person := os.Getenv("SUDO_USER"); person != "" {
		return fmt.Sprintf("%s (sudo by %s)", name, person)
	}
	return name
}

const hashField = `,"hash":"`

var errNewerFormat = errors.New("use a newer etcdrescue")

func digest(unsealed []byte) string {
	sum := sha256.Sum256(unsealed)
	return hex.EncodeToString(sum[:])
}

// seal sets the hash, and returns the line.
func (r *Record) seal() ([]byte, error) {
	r.Hash = ""
	unsealed, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	r.Hash = digest(unsealed)
	return fmt.Appendf(unsealed[:len(unsealed)-1], "%s%s\"}\n", hashField, r.Hash), nil
}

// parseRecord checks the hash over the bytes as they are, so that fields added by a later release are covered too.
func parseRecord(line []byte) (Record, error) {
	var r Record
	split := bytes.LastIndex(line, []byte(hashField))
	if split < 0 {
		return r, errors.New("is not a record")
	}
	hash := digest(append(line[:split:split], '}'))
	if string(line[split:]) != hashField+hash+`"}` {
		return r, errors.New("does not match its own hash, so it has been edited or damaged")
	}
	err := json.Unmarshal(line, &r)
	if r.Version > formatVersion {
		return r, fmt.Errorf("has format version %d, and this build reads version %d: %w", r.Version, formatVersion, errNewerFormat)
	}
	if err != nil {
		return r, fmt.Errorf("is not a record: %w", err)
	}
	return r, nil
}
