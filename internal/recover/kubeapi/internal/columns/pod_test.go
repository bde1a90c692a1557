package columns

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// randomPod varies every field that a row reads.
func randomPod(r *rand.Rand) *corev1.Pod {
	when := func() metav1.Time { return metav1.Unix(r.Int64N(5000)+1, 0) }
	state := func() corev1.ContainerState {
		return pick(r, corev1.ContainerState{}, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
			corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: pick(r, "", "PodInitializing", "CrashLoopBackOff")}},
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				Reason: pick(r, "", "Completed", "OOMKilled"), ExitCode: r.Int32N(2), Signal: r.Int32N(2), FinishedAt: when(),
			}})
	}
	status := func(name string) corev1.ContainerStatus {
		return corev1.ContainerStatus{
			Name: name, State: state(), LastTerminationState: state(), Ready: pick(r, true, false), Started: new(pick(r, true, false)),
			RestartCount: r.Int32N(3), Image: strings.Repeat("x", pick(r, 1, 200, 20000)),
		}
	}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "web", CreationTimestamp: when(), DeletionTimestamp: pick(r, nil, nil, new(when()))},
		Spec:       corev1.PodSpec{NodeName: pick(r, "", "node-a"), ReadinessGates: pick(r, nil, []corev1.PodReadinessGate{{ConditionType: "gate"}})},
		Status: corev1.PodStatus{
			Phase: pick(r, corev1.PodPending, corev1.PodRunning, corev1.PodFailed), Reason: pick(r, "", "", "Evicted", "NodeLost"),
			PodIP: pick(r, "", "10.0.0.1"), NominatedNodeName: pick(r, "", "node-b"),
		},
	}
	for _, name := range []string{"a", "b"}[:r.IntN(3)] {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: name, RestartPolicy: pick(r, nil, new(corev1.ContainerRestartPolicyAlways))})
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, status(name))
	}
	for _, name := range []string{"c", "d"}[:1+r.IntN(2)] {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: "image"})
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status(name))
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.PodReady, "gate"} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
			Type: kind, Status: pick(r, corev1.ConditionTrue, corev1.ConditionFalse), Reason: pick(r, "", "", corev1.PodReasonSchedulingGated),
		})
	}
	return pod
}

func TestMaskedPodGivesTheRowOfTheWholePod(t *testing.T) {
	r, now := rand.New(rand.NewPCG(1, 1)), clock(time.Unix(6000, 0))
	for i := range 1500 {
		data, err := json.Marshal(randomPod(r))
		if err != nil {
			t.Fatal(err)
		}
		value, err := registry.EncodeValue(data, registry.Protobuf)
		if err != nil {
			t.Fatal(err)
		}
		if body := value.Body(); i%2 == 1 {
			body[r.IntN(min(len(body), 400))] = byte(r.Uint32())
		}
		var whole corev1.Pod
		if value.Into(&whole) != nil {
			if value.Validate(registry.Pods) == nil {
				t.Fatalf("pod %d cannot be decoded, and would be listed", i)
			}
			continue
		}
		got, err := podTable.cells(served.Object{Value: value}, now)
		if want := podRow(&whole, now); err != nil || !slices.Equal(got, want) {
			t.Fatalf("pod %d: got %q, %v; want %q", i, got, err, want)
		}
	}
}
