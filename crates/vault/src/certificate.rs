//! A node's CA. It certifies the node itself and each identity that the node added. Everything is
//! ECDSA P-256, which every TLS client and browser accepts.

use alloc::string::String;
use alloc::{format, vec, vec::Vec};
use core::net::IpAddr;
use core::time::Duration;

use p256::ecdsa::{DerSignature, SigningKey};
use sealmq_seal::Random;
use sealmq_seal::enrol::CertificateKey;
use sealmq_wire::Micros;
use x509_cert::TbsCertificate;
use x509_cert::builder::{self, Builder, CertificateBuilder, profile::BuilderProfile};
use x509_cert::der::asn1::{GeneralizedTime, Ia5String, OctetString};
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::{self, DateTime, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::ext::{Extension, ToExtension};
use x509_cert::name::Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef};
use x509_cert::time::{Time, Validity};

pub(crate) struct Ca {
    key: SigningKey,
    name: Name,
}

/// What a certificate is for.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Ca,
    /// A node's name, and the host names or addresses at which it is reached.
    Server(&'a str, &'a [String]),
    Client(&'a str),
}

impl Ca {
    pub fn new(key: &CertificateKey, node: &str) -> Self {
        let name = format!("CN={node},O=sealmq CA").parse().expect("names need no escaping");
        Self { key: SigningKey::from(&key.0), name }
    }

    /// Certifies `key`, a point that has been checked. Certificates are valid from 1970, so that a
    /// device whose clock was reset can still connect and learn the time.
    pub fn issue(
        &self,
        subject: Subject<'_>,
        key: &[u8],
        expires: Micros,
        random: &mut impl Random,
    ) -> Vec<u8> {
        self.build(subject, key, expires, random.array())
            .expect("a certificate's inputs are checked")
    }

    fn build(
        &self,
        subject: Subject<'_>,
        key: &[u8],
        expires: Micros,
        serial: [u8; 16],
    ) -> builder::Result<Vec<u8>> {
        let time = |micros| {
            let time = DateTime::from_unix_duration(Duration::from_micros(micros));
            Time::from(GeneralizedTime::from_date_time(time.unwrap_or(DateTime::INFINITY)))
        };
        let key = p256::PublicKey::from_sec1_bytes(key)
            .map_err(|_| der::Error::from(der::ErrorKind::Failed))?;
        let builder = CertificateBuilder::new(
            Profile { issuer: &self.name, subject },
            SerialNumber::new(&serial)?,
            Validity::new(time(0), time(expires)),
            SubjectPublicKeyInfoOwned::from_key(&key)?,
        )?;
        Ok(builder.build::<_, DerSignature>(&self.key)?.to_der()?)
    }
}

struct Profile<'a> {
    issuer: &'a Name,
    subject: Subject<'a>,
}

impl BuilderProfile for Profile<'_> {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        match self.subject {
            Subject::Ca => self.issuer.clone(),
            Subject::Server(name, _) | Subject::Client(name) => {
                format!("CN={name}").parse().expect("names need no escaping")
            }
        }
    }

    fn build_extensions(
        &self,
        key: SubjectPublicKeyInfoRef<'_>,
        issuer_key: SubjectPublicKeyInfoRef<'_>,
        certificate: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        let name = certificate.subject();
        let ca = matches!(self.subject, Subject::Ca);
        let usage = if ca { KeyUsages::KeyCertSign } else { KeyUsages::DigitalSignature };
        let mut extensions = vec![
            BasicConstraints { ca, path_len_constraint: ca.then_some(0) }
                .to_extension(name, &[])?,
            KeyUsage(usage.into()).to_extension(name, &[])?,
            SubjectKeyIdentifier::try_from(key)?.to_extension(name, &[])?,
            AuthorityKeyIdentifier::try_from(issuer_key)?.to_extension(name, &[])?,
        ];
        match self.subject {
            Subject::Ca => {}
            Subject::Client(_) => {
                extensions.push(ExtendedKeyUsage(vec![ID_KP_CLIENT_AUTH]).to_extension(name, &[])?);
            }
            Subject::Server(_, hosts) => {
                let hosts = hosts.iter().map(|host| host_name(host)).collect::<der::Result<_>>()?;
                extensions.push(SubjectAltName(hosts).to_extension(name, &[])?);
                extensions.push(ExtendedKeyUsage(vec![ID_KP_SERVER_AUTH]).to_extension(name, &[])?);
            }
        }
        Ok(extensions)
    }
}

fn host_name(host: &str) -> der::Result<GeneralName> {
    Ok(match host.parse() {
        Ok(IpAddr::V4(address)) => GeneralName::IpAddress(OctetString::new(address.octets())?),
        Ok(IpAddr::V6(address)) => GeneralName::IpAddress(OctetString::new(address.octets())?),
        Err(_) => GeneralName::DnsName(Ia5String::new(host)?),
    })
}
