package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Guard names a reason to refuse a plan.
type Guard string

// The guards. docs/safety.md says when each objects.
const (
	NotStuck      Guard = "not-stuck"
	NodeAlive     Guard = "node-alive"
	NodeUnfenced  Guard = "node-unfenced"
	VolumeInUse   Guard = "volume-in-use"
	VolumeReclaim Guard = "volume-reclaim"
	Protected     Guard = "protected"
	Unverifiable  Guard = "unverifiable"
	Conflict      Guard = "conflict"
	OtherCluster  Guard = "other-cluster"
	NewProblem    Guard = "new-problem"
	TooLarge      Guard = "too-large"
	Quota         Guard = "quota"

	MembersDisagree Guard = "members-disagree"
	OperatorActive  Guard = "operator-active"
)

// Guards lists every guard.
func Guards() []Guard {
	return []Guard{
		NotStuck, NodeAlive, NodeUnfenced, VolumeInUse, VolumeReclaim, Protected, Unverifiable, Conflict, OtherCluster,
		NewProblem, TooLarge, Quota, MembersDisagree, OperatorActive,
	}
}

// Options are what the operator has said about the guards.
type Options struct {
	Accept []Acceptance `json:"accept,omitempty"`
	// Fenced lists nodes that the operator has powered off.
	Fenced []string `json:"fenced,omitempty"`
	// RetainVolumes sets Retain on a volume whose data would otherwise be destroyed.
	RetainVolumes bool `json:"retainVolumes,omitempty"`
	// Overwrite lets a restore or an undo replace an object that exists.
	Overwrite  bool          `json:"overwrite,omitempty"`
	StuckAfter time.Duration `json:"stuckAfterNanoseconds"`
	// Tool starts every suggested command of this tool, already quoted. The default is "etcdrescue".
	Tool string `json:"-"`
}

// Objection is one reason that a guard has against one key.
type Objection struct {
	Guard   Guard  `json:"guard"`
	Key     string `json:"key"`
	Summary string `json:"summary"`
	// Firm is set if no [Acceptance] lifts it.
	Firm bool `json:"-"`
	// Proof is set if a node report lifted it, and not the operator.
	Proof string `json:"-"`
	// Safe is a flag that resolves the objection without losing anything, if there is one.
	Safe string `json:"-"`
	// Skips is set if accepting it only leaves the object alone.
	Skips bool `json:"-"`
}

// Acceptance lifts a guard for one key or, if Key is empty, for all.
type Acceptance struct {
	Guard Guard  `json:"guard"`
	Key   string `json:"key,omitempty"`
}

// ParseAcceptance reads "GUARD" or "GUARD=KEY".
func ParseAcceptance(text string) (Acceptance, error) {
	guard, key, hasKey := strings.Cut(text, "=")
	if !slices.Contains(Guards(), Guard(guard)) {
		return Acceptance{}, fmt.Errorf("there is no guard %q; the guards are %v", guard, Guards())
	}
	if hasKey && key == "" {
		return Acceptance{}, fmt.Errorf("%q needs an etcd key after it", text)
	}
	return Acceptance{Guard(guard), key}, nil
}

func (b *builder) accepts(guard Guard, key string) bool {
	return slices.ContainsFunc(b.Accept, func(a Acceptance) bool { return a.Guard == guard && (a.Key == "" || a.Key == key) })
}

// addObjection records an objection, and reports whether the operator has accepted it.
func (b *builder) addObjection(guard Guard, key, format string, args ...any) (accepted bool) {
	return b.recordObjection(Objection{Guard: guard, Key: key, Summary: fmt.Sprintf(format, args...)})
}

// addSkipObjection is addObjection for a caller that leaves the object alone if it is accepted.
func (b *builder) addSkipObjection(guard Guard, key, format string, args ...any) (accepted bool) {
	return b.recordObjection(Objection{Guard: guard, Key: key, Summary: fmt.Sprintf(format, args...), Skips: true})
}

func (b *builder) recordObjection(objection Objection) (accepted bool) {
	accepted = b.accepts(objection.Guard, objection.Key)
	b.objected[Acceptance{objection.Guard, objection.Key}] = true
	// An acceptance lifts all that a guard has against a key, so each reason must be shown.
	if !b.raised[objection] {
		b.raised[objection] = true
		if accepted {
			b.plan.Accepted = append(b.plan.Accepted, objection)
		} else {
			b.plan.Objections = append(b.plan.Objections, objection)
		}
	}
	return accepted
}

func (b *builder) addFirmObjection(guard Guard, key, format string, args ...any) {
	b.objected[Acceptance{guard, key}] = true
	b.plan.Objections = append(b.plan.Objections, Objection{Guard: guard, Key: key, Summary: fmt.Sprintf(format, args...), Firm: true})
}
