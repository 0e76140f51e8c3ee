package ansible_test

import (
	"context"
	"fmt"
	"testing/fstest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/playloop-io/playloop/runner"
	"github.com/playloop-io/playloop/runner/ansible"
)

func Example() {
	ctx := context.Background()
	roles := fstest.MapFS{"roles/greet/tasks/main.yml": {Data: []byte(`
- set_stats:
    data: {greeting: "Hello, {{ first_name }}"}
`)}}
	project, err := ansible.Open(ctx, ansible.Config{FS: roles})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer project.Close()

	obj := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"firstName": "{{ 6 * 7 }}"}}}
	res, err := project.Role("greet").Run(ctx, runner.Request{Object: obj})
	fmt.Println(res.Outputs["greeting"], err)
	// Output: Hello, {{ 6 * 7 }} <nil>
}
