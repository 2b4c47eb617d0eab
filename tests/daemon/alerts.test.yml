# Cases for `promtool test rules` that a real exporter meets, written out.
rule_files: [npu.rules.yml]
evaluation_interval: 30s

tests:
  - name: an error code is named until the chip is healthy, though its series lingers
    interval: 30s
    input_series:
      - series: machine_npu_nums{job="npu",instance="lab"}
        values: 1x8
      - series: npu_chip_info_health_status{job="npu",instance="lab",id="0",pcie_bus_info="0000:C1:00.0"}
        values: 1 1 0 0 0 1 1 1 1
      - series: npu_chip_info_error_code{job="npu",instance="lab",id="0",pcie_bus_info="0000:C1:00.0"}
        values: _ _ 2162169857 2162169857 2162169857
    alert_rule_test:
      - eval_time: 2m
        alertname: NpuErrorCode
        exp_alerts:
          - exp_labels:
              {job: npu, instance: lab, id: "0", pcie_bus_info: "0000:C1:00.0", code: "2162169857", severity: info}
            exp_annotations:
              summary: NPU 0 reports the event 2162169857 (decimal).
              next_step: "See what it means and how it is handled: `npu errors decode 2162169857`."
      - {eval_time: 2m30s, alertname: NpuErrorCode, exp_alerts: []}

  - name: a dead exporter raises one alert, and none for each chip
    interval: 30s
    input_series:
      - series: up{job="npu",instance="lab"}
        values: 1 1 0x20
      - series: up{job="web",instance="shop"}
        values: 1 1 0x20
      - series: machine_npu_nums{job="npu",instance="lab"}
        values: 1 1 stale
      - series: npu_chip_info_health_status{job="npu",instance="lab",id="0"}
        values: 1 1
    promql_expr_test:
      - expr: ALERTS
        eval_time: 10m
        exp_samples:
          - labels: ALERTS{alertname="NpuExporterDown",alertstate="firing",job="npu",instance="lab",severity="critical"}
            value: 1

  - name: the last chip of a host goes missing
    interval: 30s
    input_series:
      - series: machine_npu_nums{job="npu",instance="lab"}
        values: 1 1 0x20
      - series: npu_chip_info_health_status{job="npu",instance="lab",id="0"}
        values: 1 1
    promql_expr_test:
      - expr: group by (alertname, id) (ALERTS)
        eval_time: 10m
        exp_samples: [{labels: '{alertname="NpuMissing",id="0"}', value: 1}]

  - name: the chips' series expire while the exporter goes on answering
    interval: 30s
    input_series:
      - {series: 'up{job="npu",instance="lab"}', values: 1x30}
      - {series: 'machine_npu_nums{job="npu",instance="lab"}', values: 1x30}
      - {series: 'npu_chip_info_health_status{job="npu",instance="lab",id="0"}', values: 1 1}
      - {series: 'up{job="npu",instance="bare"}', values: 1x30}
      - {series: 'machine_npu_nums{job="npu",instance="bare"}', values: 1 1 stale}
      - {series: 'npu_chip_info_health_status{job="npu",instance="bare",id="0"}', values: 1 1}
    promql_expr_test:
      - expr: group by (alertname, instance, severity) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="NpuMetricsMissing",instance="lab",severity="critical"}', value: 1}
          - {labels: '{alertname="NpuMetricsMissing",instance="bare",severity="critical"}', value: 1}

  - name: hot memory beside a cooler die, and a lost heartbeat with health -1, are critical at once
    interval: 30s
    input_series:
      - {series: 'machine_npu_nums{job="npu",instance="lab"}', values: 2x4}
      - {series: 'npu_chip_info_health_status{job="npu",instance="lab",id="0"}', values: 1x4}
      - {series: 'npu_chip_info_temperature{job="npu",instance="lab",id="0"}', values: 85x4}
      - {series: 'npu_chip_info_hbm_temperature{job="npu",instance="lab",id="0"}', values: 99x4}
      - {series: 'npu_chip_info_health_status{job="npu",instance="lab",id="1"}', values: 1 -1x3}
      - {series: 'npu_chip_info_error_code{job="npu",instance="lab",id="1"}', values: _ 1090014720x3}
    promql_expr_test:
      - expr: group by (alertname, id) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 30s
        exp_samples:
          - {labels: '{alertname="NpuOverheating",id="0"}', value: 1}
          - {labels: '{alertname="NpuUnhealthy",id="1"}', value: 1}
