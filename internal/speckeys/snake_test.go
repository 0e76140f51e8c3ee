package speckeys

import "testing"

func TestSnakeCase(t *testing.T) {
	for key, want := range map[string]string{
		"": "", " ": "", "replicaCount": "replica_count", "a-b c_d": "a_b_c_d", "Upper": "_upper", "myXMLFile": "my_xml_file",
		"hostIP": "host_ip", "hostIPs": "host_ips", "IP": "__ip", "URLs": "__urls", "HTTPHost": "http_host", "viaHTTPS": "via_http_s",
		"API_URL": "_api__url", "RECIPE": "_rec_ip_e", "x2y3": "x_2_y3", "ec2Zone": "ec2_zone", "xY": "xy", "xYz": "x_yz",
		"a.b/cD": "a.b/c_d", "äußereTür": "äußere_tür", "a__b_": "a__b_",
	} {
		if got := SnakeCase(key); got != want {
			t.Errorf("%q became %q, want %q", key, got, want)
		}
	}
}
