package forecast

import (
	"math"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// remarkID is a sentence with a gap, between before and after, for the names of objects.
type remarkID struct {
	kind          Kind
	irreversible  bool
	before, after string
}

func (id remarkID) about(names string) string { return id.before + names + id.after }

// remark is one effect on any number of objects.
type remark struct {
	remarkID
	objects []*cluster.Object
}

// say records an effect on o. Its text is o's name between before and after.
func (r *run) say(kind Kind, before string, o *cluster.Object, after string) {
	r.remark(remarkID{kind, false, before, after}, o)
}

func (r *run) sayIrreversible(kind Kind, before string, o *cluster.Object, after string) {
	r.remark(remarkID{kind, true, before, after}, o)
}

func (r *run) remark(id remarkID, o *cluster.Object) {
	known := r.remarks[id]
	if known == nil {
		known = &remark{remarkID: id}
		r.remarks[id], r.result.remarks = known, append(r.result.remarks, known)
	}
	if n := len(known.objects); n == 0 || known.objects[n-1] != o {
		known.objects = append(known.objects, o)
	}
}

// Losses lists the effects that cost data.
func (f *Forecast) Losses() (losses []Effect) {
	for _, release := range f.Releases {
		if release.Loss.Kind != "" {
			losses = append(losses, release.Loss)
		}
	}
	return losses
}

// Effects lists everything: the losses of data, then what goes, then the rest.
func (f *Forecast) Effects() []Effect {
	effects, _ := f.SomeEffects(math.MaxInt)
	return effects
}

// SomeEffects is [Forecast.Effects] with no more than limit of each kind. It counts those that it leaves out.
func (f *Forecast) SomeEffects(limit int) (effects []Effect, omitted int) {
	effects = make([]Effect, 0, min(limit, len(f.Departures)))
	counts := map[Kind]int{}
	fits := func(kind Kind) bool {
		counts[kind]++
		if counts[kind] > limit {
			omitted++
		}
		return counts[kind] <= limit
	}
	for _, release := range f.Releases {
		if release.Loss.Kind != "" && fits(release.Loss.Kind) {
			effects = append(effects, release.Loss)
		}
	}
	for _, d := range f.Departures {
		if d.IsNews() && fits(d.kind()) {
			effects = append(effects, d.effect(f.index))
		}
	}
	positions := map[Effect]int{}
	for _, remark := range f.remarks {
		for _, o := range remark.objects {
			id := Effect{Kind: remark.kind, Key: o.Key}
			if i, known := positions[id]; known {
				effects[i].Text += " " + remark.about(f.index.Name(o.Key))
				effects[i].Irreversible = effects[i].Irreversible || remark.irreversible
			} else if fits(remark.kind) {
				positions[id] = len(effects)
				effects = append(effects, Effect{remark.kind, o.Key, remark.irreversible, remark.about(f.index.Name(o.Key))})
			}
		}
	}
	return append(effects, f.general...), omitted
}

// Remarks gives the effects other than losses and departures, in short form: objects that share an effect get one sentence
// together, under the key of the first.
func (f *Forecast) Remarks() []Effect {
	effects := make([]Effect, len(f.remarks))
	for i, remark := range f.remarks {
		effects[i] = Effect{remark.kind, remark.objects[0].Key, remark.irreversible, remark.about(f.index.Some(remark.objects))}
	}
	return append(effects, f.general...)
}

// IsNews reports whether a departure is worth reporting. It is not if the object was already being deleted, is not named by the
// change, and still has to wait afterwards.
func (d Departure) IsNews() bool { return !d.Later || d.Object.Deletion == nil || d.Cause == nil }

func (d Departure) kind() Kind {
	if d.Later {
		return DeletedLater
	}
	return Deleted
}

func (d Departure) effect(index *cluster.Index) Effect {
	text := " goes"
	if d.Later {
		text = " goes later"
	}
	if d.Cause != nil && d.Cause.Key != "" {
		text += ", after " + index.Name(d.Cause.Key)
	}
	return Effect{Kind: d.kind(), Key: d.Object.Key, Text: index.Name(d.Object.Key) + text + ": " + d.Why() + "."}
}

// Why says who deletes the object or, if it has to wait, for what.
func (d Departure) Why() string {
	if d.Later && d.heldBy != "" {
		return "it waits for " + d.heldBy
	}
	return d.how
}
