"""Every command, by purpose: its name, where it is under `npucli.cli`, and its one-line summary.

The summaries are here so that `npu --help` imports no command.
"""

SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "See": {
        "info": ("devices.info:info", "Show the devices, their readings and processes."),
        "nodes": ("devices.nodes:nodes", "List, cordon, drain and power the nodes."),
        "fabric": ("devices.fabric:fabric", "Show the switches and racks between the nodes."),
        "errors": ("faults.errors:errors", "Show, decode and clear hardware events."),
        "health": ("faults.health:health", "Give one verdict, with the next step."),
        "log": ("faults.log:log", "Show the timeline of commands and events."),
        "top": ("top.top:top", "Watch the server on a full screen."),
    },
    "Memory": {
        "alloc": ("memory.alloc:alloc", "Reserve device memory."),
        "free": ("memory.alloc:free", "Release device memory."),
        "mem": ("memory.mem:mem", "List, map, read and write buffers."),
    },
    "Models": {
        "run": ("models.run:run", "Run a model or kernels, with real results."),
        "profile": ("profiling.profile:profile", "Predict each operator's time on the chip."),
        "llm": ("llm.llm:llm", "Size, plan, train and serve a language model."),
        "compile": ("models.compile:compile_", "Compile a model, and explain the passes."),
        "chips": ("profiling.chips:chips", "List the chips, with their peaks and memory."),
        "ops": ("models.ops:ops", "List the operators and where each runs."),
        "calibrate": ("profiling.calibrate:calibrate", "Fit a chip's timing to measurements."),
    },
    "Operate": {
        "job": ("faults.job:job", "Start, watch, kill and restart long-running work."),
        "fw-load": ("devices.firmware:fw_load", "Load firmware onto devices."),
        "fw": ("devices.firmware:fw", "List, inspect, pack and roll back firmware."),
        "rollout": ("devices.rollout:rollout", "Update many nodes, with a canary and batches."),
        "diag": ("faults.diag:diag", "Test devices for faults that raise no event."),
        "isolate": ("devices.maintenance:isolate", "Keep new work off a device, or undo that."),
        "reset": ("devices.maintenance:reset", "Reset devices, with their HCCS group."),
        "reboot": ("devices.maintenance:reboot", "Reboot the simulated server."),
        "repair": ("devices.maintenance:repair", "Mend or replace a part, from a fan to a switch."),
        "ticket": ("devices.ticket:ticket", "Ask for a technician, and see what was found."),
        "set": ("devices.settings:set_", "Set a power cap, core mask, ECC or version."),
        "close": ("devices.maintenance:close", "Free a device and unload its firmware."),
    },
    "Simulate": {
        "init": ("setup.init:init", "Make a server from a preset or a file."),
        "inject": ("faults.inject:inject", "Inject a fault."),
        "clock": ("faults.clock:clock", "Show, advance and set the simulated clock."),
        "snapshot": ("setup.snapshot:snapshot", "Save and restore the whole server."),
        "check": ("setup.check:check", "Audit the state file."),
    },
    "Rehearse": {
        "drill": ("drills.drill:drill", "Rehearse an incident, or test a runbook."),
        "chaos": ("drills.chaos:chaos", "Run days of random faults against a runbook."),
    },
    "Connect": {
        "smi": ("tools.smi:smi", "Be npu-smi: its grammar, text and exit codes."),
        "shell": ("tools.shell:shell", "Log in to a node, in a sandbox with its real tools."),
        "exec": ("tools.environment:exec_", "Run a command that sees this server as real."),
        "env": ("tools.environment:env", "Print the same environment for a shell."),
        "kube": ("tools.kube:kube", "Run a real Kubernetes control plane over the nodes."),
        "serve": ("daemon.serve:serve", "Serve RPC routes and Prometheus metrics."),
        "token": ("daemon.token:token", "Manage who may use the daemon."),
        "batch": ("batch.batch:batch", "Run commands from stdin in one process."),
        "doctor": ("setup.doctor:doctor", "Check the set-up, and say how to fix it."),
        "completion": ("setup.completion:completion", "Print the shell completion script."),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
