# The topics of `--topics privacy`. The examples are model-written. Copy this file to write your own.
topics:
  collection:
    title: What is collected, and why
    examples:
      - We collect personal information such as your name, email address and phone number when you register.
      - We automatically collect your IP address, browser type and the pages that you visit.
      - We use the information that we collect to provide, personalize and improve our services.
    keywords: [we collect, we may collect, we use, we may use, automatically, we gather, we ask]
  sharing:
    title: Who gets it
    examples:
      - We share your personal information with third parties, such as service providers and business partners.
      - We do not sell, rent or trade your personal information to other companies.
      - We may sell your personal data to advertisers.
      - We may disclose your information if the law, a subpoena or a court order requires it.
      - Our payment processor receives your name and billing details from us.
    keywords: [share, shared, disclose, disclosed, sell, rent, transferred, receives]
  retention:
    title: How long it is kept
    examples:
      - We retain your personal information for as long as your account is active, or as needed for our purposes.
      - This data is kept for a period of six months, and is then deleted.
      - Copies of your information may remain in our archives and backups after you delete it.
      - Our server logs, which hold your IP address, are stored for one year.
      - We never delete these records, and keep them with no time limit.
      - We keep your files and messages for five years.
    keywords: [retain, retained, retention, we keep, kept, as long as, days, months, years, indefinitely, permanently,
      forever, backups, archives]
  choices:
    title: Your choices
    examples:
      - You can opt out of receiving marketing emails by following the unsubscribe link.
      - You may choose not to have your information shared or used for targeted advertising.
      - You can set your browser to refuse cookies.
    keywords: [opt out, opt in, opting, unsubscribe, choose not, do not wish, do not want, disable, preferences]
  access:
    title: Access and deletion
    examples:
      - You can access, review, update or correct your personal information by logging in to your account.
      - You may ask us to delete your account and the personal information that we hold about you.
    keywords: [update, correct, edit, review, modify, delete, deactivate]
  security:
    title: Security
    examples:
      - We use physical, technical and administrative safeguards to protect your information from unauthorized access.
      - Sensitive data is encrypted with SSL when it is transmitted.
      - No transmission over the Internet is completely secure, so we cannot guarantee its security.
    keywords: [security, secure, safeguards, encryption, encrypted, unauthorized, firewalls]
other:
  - This privacy policy describes how we collect, use, share and protect your information.
  - We may change this privacy policy from time to time, and will post the changes on this page.
  - If you have questions about this policy, please contact us.
  - We do not knowingly collect personal information from children under 13.
  - California residents may request a notice of the information disclosed for direct marketing.
  - Our site links to other websites, and we are not responsible for their privacy practices.
  - We are committed to protecting your privacy.
  - A cookie is a small text file that is stored on your computer.
  - By using the site you agree to the terms of this policy.
  - If you are outside the United States, your information is transferred to and processed there.
