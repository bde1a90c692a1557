package audit

import "slices"

// Account is what the log tells of the keys that an operation changed.
type Account struct {
	// Count is how many changes the operation's outcomes report.
	Count int
	// Transactions are in the order in which they were recorded. Version 1 has none.
	Transactions []Transaction

	made     map[string]Made
	unsure   map[string]bool
	intended map[string]bool
	// complete means that made and unsure list every key that may have changed.
	complete bool
}

// Made is the last change that an operation made to a key.
type Made struct {
	Action string
	// Revision is 0 if it is not known.
	Revision int64
}

// Account gathers the records of all the operation's runs.
func (o *Operation) Account() Account {
	a := Account{made: map[string]Made{}, unsure: map[string]bool{}, intended: map[string]bool{}}
	for _, r := range o.Records {
		a.Count, a.Transactions = a.Count+r.Applied, append(a.Transactions, r.Made...)
		for _, change := range r.Changes {
			a.intended[change.Key] = true
		}
		for _, key := range r.Unsure {
			a.unsure[key] = true
		}
	}
	for _, transaction := range a.Transactions {
		for _, change := range transaction.Changes {
			a.made[change.Key] = Made{change.Action, transaction.Revision}
		}
	}
	// A run that was killed wrote no outcome, so its changes are not listed. Nor are those of a version 1
	// outcome, which is complete only if it says that nothing was changed.
	last := o.Records[len(o.Records)-1]
	a.complete = last.Event == Outcome && (last.Version > 1 || (a.Count == 0 && slices.Contains([]Status{Refused, Failed, Interrupted}, last.Status)))
	return a
}

// asLogged is a key as JSON keeps it: each byte that is not UTF-8 is replaced.
func asLogged(key string) string { return string([]rune(key)) }

// Made reports whether a key is known to have been changed, and how.
func (a Account) Made(key string) (Made, bool) {
	made, known := a.made[asLogged(key)]
	return made, known
}

// MayHaveChanged is false only for a key that is known to have been left as it was.
func (a Account) MayHaveChanged(key string) bool {
	_, made := a.Made(key)
	return made || a.unsure[asLogged(key)] || !a.complete
}

// ChangedNothing is true only if that is known.
func (a Account) ChangedNothing() bool { return a.complete && len(a.made) == 0 && len(a.unsure) == 0 }

// Intended reports whether the operation meant to change a key. Its backup may also hold keys that controllers were expected to delete.
func (a Account) Intended(key string) bool { return a.intended[asLogged(key)] }
