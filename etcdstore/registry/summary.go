package registry

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Pods and Events outnumber everything else, so the little that is needed of each is read straight off the wire.

// PodSummary is where a pod runs and what it mounts.
type PodSummary struct {
	Node  string
	Phase corev1.PodPhase
	// Claims include those of generic ephemeral volumes.
	Claims []string
	// ToleratesOutOfService is set if the node's out-of-service taint never evicts the pod.
	ToleratesOutOfService bool
	// Collected is set if the phase is Failed without the kubelet's word that the containers have stopped.
	// The pod garbage collector does that to the pods of a missing node, which may still run.
	Collected bool
	// IP is empty for a pod that has none, or that has its node's.
	IP string
}

// Finished reports whether the pod's phase is final, so that controllers take it to have stopped.
func (p *PodSummary) Finished() bool {
	return p.Phase == corev1.PodSucceeded || p.Phase == corev1.PodFailed
}

// Pod reads the value as a pod. It needs the pod's name because the claims of ephemeral volumes are named after it.
func (v Value) Pod(name string) (*PodSummary, error) {
	body, err := v.protobufBody(func() Message { return new(corev1.Pod) })
	if err != nil {
		return nil, err
	}
	const spec, status = 2, 3
	var pod PodSummary
	var hostNetwork bool
	var r wireReader
	for top := range r.fields(body) {
		if top.Number != spec && top.Number != status {
			continue
		}
		for f := range r.fields(top.Bytes) {
			switch {
			case top.Number == spec && f.Number == 1: // volumes
				pod.Claims = r.appendClaim(pod.Claims, name, f.Bytes)
			case top.Number == spec && f.Number == 10: // nodeName
				pod.Node = intern(f.Bytes)
			case top.Number == spec && f.Number == 11: // hostNetwork
				hostNetwork = f.Integer != 0
			case top.Number == status && f.Number == 6: // podIP
				pod.IP = string(f.Bytes)
			case top.Number == spec && f.Number == 22: // tolerations
				pod.ToleratesOutOfService = pod.ToleratesOutOfService || r.toleratesOutOfService(f.Bytes)
			case top.Number == status && f.Number == 1: // phase
				pod.Phase = corev1.PodPhase(intern(f.Bytes))
			case top.Number == status && pod.Phase == corev1.PodFailed && f.Number == 2: // conditions, and their reason
				pod.Collected = pod.Collected || string(r.child(f.Bytes, 5).Bytes) == "DeletionByPodGC"
			case top.Number == status && pod.Phase == corev1.PodFailed && f.Number == 8: // containerStatuses, and their state.running
				_, running := r.nested(r.child(f.Bytes, 2).Bytes, 2)
				pod.Collected = pod.Collected || running
			}
		}
	}
	if hostNetwork {
		pod.IP = ""
	}
	return &pod, r.err
}

// appendClaim adds a volume's persistentVolumeClaim (field 10 of its source), or the claim of an ephemeral volume (field 29).
func (r *wireReader) appendClaim(claims []string, pod string, volume []byte) []string {
	source, _ := r.nested(volume, 2)
	if claim, found := r.nested(source, 10); found {
		return append(claims, string(r.child(claim, 1).Bytes))
	}
	if r.child(source, 29).Size > 0 {
		return append(claims, pod+"-"+string(r.child(volume, 1).Bytes))
	}
	return claims
}

func (r *wireReader) toleratesOutOfService(toleration []byte) bool {
	if key := r.child(toleration, 1).Bytes; len(key) > 0 && string(key) != corev1.TaintNodeOutOfService {
		return false
	}
	effect, forAWhile := r.child(toleration, 4).Bytes, r.child(toleration, 5).Size > 0
	return !forAWhile && (len(effect) == 0 || string(effect) == string(corev1.TaintEffectNoExecute))
}

// EventSummary is the little that is kept of every Event.
type EventSummary struct {
	Warning bool
	// Last is when it last happened, to the second. It is zero if the Event does not say.
	Last time.Time
}

// Event reads the value as an Event.
func (v Value) Event() (event EventSummary, err error) {
	body, err := v.protobufBody(func() Message { return new(corev1.Event) })
	if err != nil {
		return event, err
	}
	var r wireReader
	for f := range r.fields(body) {
		var at time.Time
		switch f.Number {
		case 9: // type
			event.Warning = string(f.Bytes) == corev1.EventTypeWarning
		case 7, 10: // lastTimestamp, eventTime
			at = r.time(f.Bytes)
		case 11: // series, and its lastObservedTime
			at = r.time(r.child(f.Bytes, 2).Bytes)
		}
		if at.After(event.Last) {
			event.Last = at
		}
	}
	return event, r.err
}

// protobufBody converts a built-in kind that is stored as JSON, so that one reader serves both.
func (v Value) protobufBody(newMessage func() Message) ([]byte, error) {
	if v.Encoding == Protobuf {
		return v.body, nil
	}
	message := newMessage()
	if err := v.Into(message); err != nil {
		return nil, err
	}
	return message.Marshal()
}
