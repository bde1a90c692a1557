package backup

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup/audit"
)

// Verification is the outcome of checking a state folder.
type Verification struct {
	Records    int `json:"records"`
	Operations int `json:"operations"`
	// Head is the newest record's hash. Kept elsewhere, it proves later that nothing up to here was rewritten.
	Head string `json:"head"`
	// Problems are damage or tampering.
	Problems []string `json:"problems"`
	// Notes are what a crash can leave.
	Notes []string `json:"notes"`
}

// Verify checks the audit log's chain, and every backup against it. knownHead, if not empty, must be a record's hash.
func (s State) Verify(knownHead string) (Verification, error) {
	log, err := audit.Read(s.Dir)
	if err != nil {
		return Verification{}, err
	}
	operations := log.Operations()
	v := Verification{Records: len(log.Records), Operations: len(operations), Head: log.Head(), Problems: append([]string{}, log.Damage...), Notes: []string{}}
	if log.Torn > 0 {
		v.Notes = append(v.Notes, fmt.Sprintf("the log ends in %d bytes of a record that a crash cut short; that is not tampering, and no change is made before its intent is recorded in full", log.Torn))
	}
	if knownHead != "" && !slices.ContainsFunc(log.Records, func(r audit.Record) bool { return r.Hash == knownHead }) {
		v.Problems = append(v.Problems, fmt.Sprintf("no record has the hash %s: the log has been cut or rewritten since that was its head", knownHead))
	}
	vouched := map[string]bool{}
	for _, operation := range operations {
		if err := s.ReadBackup(operation, func(Entry) {}); err != nil {
			v.Problems = append(v.Problems, fmt.Sprintf("operation %s: %v", operation.ID, err))
		}
		for _, intent := range operation.Intents {
			if intent.Backup != nil {
				vouched[filepath.Join(s.OperationDir(operation.ID), intent.Backup.Name)] = true
			}
		}
	}
	parts, err := s.glob("operations/*/backup-*.jsonl")
	for _, path := range parts {
		if !vouched[path] {
			v.Notes = append(v.Notes, fmt.Sprintf("no record mentions %s; a run that stopped before its intent leaves such a file", path))
		}
	}
	return v, err
}
