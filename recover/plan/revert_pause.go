package plan

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// sayWhatToPause names the authors that are programs in the cluster, which would simply do the same again.
func (s *reverting) sayWhatToPause(ctx context.Context) {
	if s.writing {
		return
	}
	const advice = "%s runs in the cluster, and may do the same again. %s."
	for _, user := range s.changes.Users {
		namespace, account, err := serviceaccount.SplitUsername(user)
		if err != nil {
			continue
		}
		running := cluster.Where(s.All(deployments), func(o *cluster.Object) bool {
			return o.Namespace == namespace && s.readDeployment(ctx, o).Spec.Template.Spec.ServiceAccountName == account
		})
		if len(running) == 0 {
			s.say("%s is a program's account. Pause that program first, or it may do the same again.", user)
		}
		for _, o := range running {
			if how, paused := s.howToScaleDown(ctx, o); !paused {
				s.say(advice, s.Name(o.Key), how)
			}
		}
	}
	for _, manager := range s.changes.Managers {
		if o := s.deploymentOf(manager); o != nil && !slices.Contains(generated.Managers, manager) {
			if how, paused := s.howToScaleDown(ctx, o); !paused {
				s.say(advice, s.Name(o.Key), how)
			}
		}
	}
}

// readDeployment is empty for one that cannot be read, which is then no evidence.
func (b *builder) readDeployment(ctx context.Context, o *cluster.Object) (deployment appsv1.Deployment) {
	if value, err := readValue(ctx, b.Store, o.Key); err != nil || value.Into(&deployment) != nil {
		return appsv1.Deployment{}
	}
	return deployment
}
