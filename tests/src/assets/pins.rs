//! The conda-forge packages that the testbed may fetch.

/// One package file, fixed by its checksum.
pub(super) struct Pin {
    /// The programs in its `bin` folder that the testbed uses.
    pub programs: &'static [&'static str],
    /// `std::env::consts::{OS, ARCH}` of the machines that it runs on.
    pub platform: (&'static str, &'static str),
    /// The channel's folder for that platform.
    pub subdir: &'static str,
    pub file: &'static str,
    pub sha256: &'static str,
}

pub(super) const PINS: &[Pin] = &[
    Pin {
        programs: &["etcd"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    },
    Pin {
        programs: &[
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    },
    Pin {
        programs: &["kubelet", "kube-proxy"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    },
    Pin {
        programs: &["kubectl"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    },
    Pin {
        programs: &["helm"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    },
    Pin {
        programs: &["tofu"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "opentofu-1.11.5-ha770c72_0.conda",
        sha256: "e960bb0f76a530a78c50a36f9e4cbfc69c64dcf2162382a1d250afa7f8dca27b",
    },
    Pin {
        programs: &["terraform-provider-aws"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "terraform-provider-aws-6.46.0-h520bb56_0.conda",
        sha256: "63a69da2df254f8d5c4ce76162ad9b1f56f065877875d35cf95828fa5e6af7a7",
    },
    Pin {
        programs: &["actionlint"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "actionlint-1.7.12-h8bc977c_0.conda",
        sha256: "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
    },
    Pin {
        programs: &["cargo-deny"],
        platform: ("linux", "x86_64"),
        subdir: "linux-64",
        file: "cargo-deny-0.19.0-hb17b654_0.conda",
        sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
    },
];
