# A federation for `nvflare provision` or `nvflare poc prepare`.
api_version: 3
name: consortium
description: Three hospitals that learn one connectional brain template

participants:
  # A server named localhost listens on loopback only. For real use, give its public host name.
  - {name: localhost, type: server, org: coordinator, fed_learn_port: 8002}
  - {name: site-1, type: client, org: hospital_1}
  - {name: site-2, type: client, org: hospital_2}
  - {name: site-3, type: client, org: hospital_3}
  - {name: admin@example.org, type: admin, org: coordinator, role: project_admin}

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
