package shell

import "testing"

func TestKubectlAimsAtTheClusterThatTheToolReached(t *testing.T) {
	for tool, want := range map[string]string{
		"etcdrescue":                                      "kubectl get pods",
		"etcdrescue --endpoints=http://a":                 "kubectl get pods",
		"kubectl etcdrescue --context=prod --node=cp-1":   "kubectl --context=prod get pods",
		"etcdrescue '--kubeconfig=my file' --context=a":   "kubectl '--kubeconfig=my file' --context=a get pods",
		"etcdrescue --snapshot=a.db search --context=abc": "kubectl get pods",
	} {
		if got := Kubectl(tool, "get", "pods"); got != want {
			t.Errorf("%s: %s, want %s", tool, got, want)
		}
	}
}
