package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// loggedOperation is an operation in the audit log, with its backup.
type loggedOperation struct {
	*audit.Operation
	audit.Account
	entries []backup.Entry
}

func (p *planner) readLogged(operation *audit.Operation) (*loggedOperation, error) {
	logged := &loggedOperation{Operation: operation, Account: operation.Account()}
	return logged, p.records.ReadBackup(operation, func(entry backup.Entry) { logged.entries = append(logged.entries, entry) })
}

func formatEtcdID(id uint64) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatUint(id, 16)
}

// contradiction gives evidence that an operation in the log was not carried out on this etcd, or "" if there is none. The UID of
// kube-system is not enough: a sandbox, or an etcd that was rolled back, has the same UID as the original.
func (p *planner) contradiction(ctx context.Context, logged *loggedOperation) (string, error) {
	if len(logged.Intents) == 0 {
		return "", nil
	}
	reached := logged.Intents[len(logged.Intents)-1].Revision
	for _, transaction := range logged.Transactions {
		reached = max(reached, transaction.Revision)
	}
	if now := p.index.Store.Revision(); now < reached {
		return fmt.Sprintf("the operation reached revision %d, and this etcd is at %d", reached, now), nil
	}
	why, proved := p.judgeByKeys(logged)
	if why != "" || proved {
		return why, nil
	}
	why, proved, err := p.judgeByHistory(ctx, logged)
	theirs, ours := logged.Intents[0].Etcd, formatEtcdID(p.index.Status.ClusterID)
	if why == "" && !proved && theirs != "" && ours != "" && theirs != ours {
		why = fmt.Sprintf("the operation ran on the etcd cluster %s, this is %s, and no key or revision here proves that it happened", theirs, ours)
	}
	return why, err
}

// judgeByKeys compares each key's revisions with those that the operation found and left. why is evidence that the operation did
// not run here, and proved is set if a key shows that it did.
func (p *planner) judgeByKeys(logged *loggedOperation) (why string, proved bool) {
	keys, untouched, example := map[string]bool{}, 0, ""
	for _, entry := range logged.entries {
		current, seen := p.index.Get(entry.Key), keys[entry.Key]
		keys[entry.Key] = true
		if seen || current == nil {
			continue
		}
		made, known := logged.Made(entry.Key)
		neverChanged := entry.Before != nil && current.CreateRevision == entry.Before.CreateRevision &&
			(entry.Action == backup.Delete || current.ModRevision <= max(entry.Before.ModRevision, made.Revision-1))
		switch name := p.index.Name(entry.Key); {
		case entry.Before == nil && current.CreateRevision <= logged.Intents[0].Revision:
			return fmt.Sprintf("the operation found %s missing, and here it has existed since revision %d", name, current.CreateRevision), false
		case entry.Before != nil && predates(current, entry.Before):
			return fmt.Sprintf("the operation found %s at revision %d, which it never had here", name, entry.Before.ModRevision), false
		case known && neverChanged && made.Action == string(entry.Action):
			return fmt.Sprintf("the operation %sd %s, which has not happened here", made.Action, name), false
		case neverChanged:
			untouched++
			example = name
		case made.Revision == 0:
		case current.ModRevision == made.Revision || current.CreateRevision == made.Revision:
			proved = true
		case made.Action == string(backup.Create) && current.UID == entry.UID && !p.recordsCreation(current):
			return fmt.Sprintf("the operation created %s at revision %d, and here it was created at %d", name, made.Revision, current.CreateRevision), false
		}
	}
	// A version 1 record only counts the changes that were made, and does not name them.
	if len(logged.Transactions) == 0 && untouched > max(0, len(keys)-logged.Count) {
		return fmt.Sprintf("the operation changed %d of its %d keys, and here %d never changed, such as %s", logged.Count, len(keys), untouched, example), false
	}
	return "", proved
}

// predates reports whether an object already existed when a version of its key was written, and yet never had that version.
func predates(current *cluster.Object, version *etcdstore.KeyValue) bool {
	return current.CreateRevision <= version.ModRevision && (current.CreateRevision != version.CreateRevision || current.ModRevision < version.ModRevision)
}

// recordsCreation reports whether an operation in the log wrote at the revision at which an object was created.
func (p *planner) recordsCreation(o *cluster.Object) bool {
	if p.revisionsMade == nil {
		p.revisionsMade = map[int64]bool{}
		for _, record := range p.log.Records {
			for _, transaction := range record.Made {
				p.revisionsMade[transaction.Revision] = true
			}
		}
	}
	return p.revisionsMade[o.CreateRevision]
}

// judgeByHistory looks for the operation's last transaction at its revision, if etcd still has that.
func (p *planner) judgeByHistory(ctx context.Context, logged *loggedOperation) (why string, proved bool, err error) {
	for _, transaction := range slices.Backward(logged.Transactions) {
		if transaction.Revision == 0 || len(transaction.Changes) == 0 {
			continue
		}
		change := transaction.Changes[len(transaction.Changes)-1]
		if strings.ContainsRune(change.Key, utf8.RuneError) {
			continue // the log does not keep a key that is not UTF-8
		}
		before, beforeErr := p.keyAt(ctx, change.Key, transaction.Revision-1)
		after, afterErr := p.keyAt(ctx, change.Key, transaction.Revision)
		switch err := errors.Join(beforeErr, afterErr); {
		case errors.Is(err, etcdstore.ErrCompacted):
			return "", false, nil
		case err != nil:
			return "", false, err
		case (after != nil && after.ModRevision == transaction.Revision) || (before != nil && after == nil):
			return "", true, nil
		}
		return fmt.Sprintf("the operation %sd %s at revision %d, and here that revision is another write", change.Action, p.index.Name(change.Key), transaction.Revision), false, nil
	}
	return "", false, nil
}
