// Package previews keeps a preview from running through a session that writes for real.
package previews

import "errors"

// Check takes the Preview and the Cluster of a request. Only a gateway's session can say whether it is a dry run.
func Check(preview bool, cluster any) error {
	session, canTell := cluster.(interface{ IsDryRun() bool })
	if preview && canTell && !session.IsDryRun() {
		return errors.New("the request is a preview, but its session would write for real: " +
			"open the session with gateway.SessionOptions{DryRun: true}")
	}
	return nil
}
